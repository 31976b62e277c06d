// What the kinds of tools and environments have in common.
#pragma once

#include <stop_token>

#include "core/error.h"
#include "core/settings/setting_error.h"
#include "episodes/environment.h"
#include "episodes/environments/source_settings.h"

namespace ebb::detail {

/// The most bytes in one message from a program or a server.
inline constexpr size_t kMaxMessageBytes = size_t{32} << 20;

/// A program or a server has given a request no usable answer.
class CallFailure : public Error {
 public:
  enum class Kind { kTimeout, kBroken, kUnavailable };

  CallFailure(Kind kind, const std::string& message, int64_t suspects = 0)
      : Error(message), kind_(kind), suspects_(suspects) {}

  Kind kind() const { return kind_; }

  /// How many requests may have caused the failure. It is 0 if no other request can have.
  int64_t suspects() const { return suspects_; }

 private:
  Kind kind_;
  int64_t suspects_;
};

struct ToolResult {
  std::string text;
  bool failed = false;  ///< The text then says why, without the "Error: " that the policy reads.
  double reward = 0;
};

/// One episode's side of some tools.
class ToolSession {
 public:
  virtual ~ToolSession() = default;

  /// Several threads may call tools without state at once. A CallFailure goes back to the policy,
  /// and any other Error ends the episode.
  virtual ToolResult call(const std::string& name, const Json& arguments) = 0;

  /// Returns the tools' reward for the whole episode.
  virtual double finish() { return 0; }
};

struct Tool {
  Json schema;      ///< In OpenAI's form.
  std::string key;  ///< The entry of the job that it comes from.
  bool is_stateful = false;

  std::string name() const { return schema.at("function").at("name"); }
};

/// The tools of one program or server.
class ToolSource {
 public:
  virtual ~ToolSource() = default;

  virtual const SourceSettings& settings() const = 0;
  virtual std::vector<Tool> tools() const = 0;

  /// It does not block.
  virtual std::unique_ptr<ToolSession> open(const EpisodeStart& start) = 0;
};

/// One kind of `environment`.
class EnvironmentSource {
 public:
  virtual ~EnvironmentSource() = default;

  /// It does not block. `start` outlives the session.
  virtual std::unique_ptr<Session> open(const EpisodeStart& start) = 0;

  /// The tools that every episode is offered, as far as they are known at the start.
  virtual std::vector<Tool> tools() const { return {}; }

  /// Whether its sessions also get the calls of tools that they have not offered.
  virtual bool takes_any_call() const { return false; }

  /// Whether it answers with raw text, in which no tool's message has a place.
  virtual bool is_raw_text() const { return false; }
};

/// Throws an Error, to end a long wait, if a stop signal is pending or the episodes are cancelled.
void throw_if_cancelled(const std::stop_token& cancellation);

/// A string as it is, and any other value as JSON.
std::string text_or_json(const Json& value);

/// The answer's `reward`, or 0 if it has none. Anything but a finite number is an Error.
double reward_in(const Json& answer);

/// Throws the `error` that an answer reports, if it has one.
void throw_reported_error(const Json& answer);

/// Throws an Error unless `messages` is a list of objects that have a `role`.
void require_messages(const Json& messages);

/// Throws an Error unless `tools` is a list of tools in OpenAI's form.
void require_tools(const Json& tools);

/// Throws an Error if an environment's `reply` is over `max_observation_bytes`.
void require_small_reply(const Json& reply, const SourceSettings& settings);

/// Runs `work`, which starts a program or reaches a server. Its failure becomes an InputError that
/// names `key`, unless a stop signal has caused it.
template <typename Work>
auto start_source(const std::string& key, const Work& work) {
  try {
    return work();
  } catch (const SettingError&) {
    throw;
  } catch (const Error& error) {
    throw_if_cancelled({});
    throw SettingError(key, error.what());
  }
}

/// Runs `work`, and starts the message of an Error from it with `key`.
template <typename Work>
auto in_source(const std::string& key, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    throw Error(key, ": ", error.what());
  }
}

}  // namespace ebb::detail
