#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/json.h"

/// What answers the policy's turns: a job's tools and its environment, behind one interface.
namespace ebb::detail {

struct EnvironmentSettings;

/// What an episode starts from.
struct EpisodeStart {
  /// No other episode of the run has it, and it is the same after a resume.
  int64_t id = 0;
  Json record;  ///< The data set's whole record.
  Json label;
  Json prompt;              ///< The record's prompt: a text, a list of messages, or null.
  std::string prompt_text;  ///< The prompt as the policy would read it, without tools.
};

struct Opening {
  /// It replaces the record's prompt unless it is null. A list holds messages for the chat
  /// template, and a text is given to the policy as it is.
  Json prompt;
  Json tools = Json::array();  ///< The tools that the policy is offered, in OpenAI's form.
};

/// One turn of the policy.
struct Action {
  /// The assistant's message. It has `content`, and `tool_calls` if there are any, each of which is
  /// `{"id", "type": "function", "function": {"name", "arguments"}}` with an object of arguments.
  Json message;
  std::vector<std::string> unparsed_calls;  ///< What is wrong with each call that is malformed.
  std::string text;                         ///< The turn as it was sampled, with special tokens.
  std::string context;                      ///< All the text before the turn, likewise.
  bool is_last = false;  ///< The policy will read no answer, so the job's `tools` are not run.
};

struct Observation {
  /// What the policy reads next. A list holds messages for the chat template, and a text is
  /// appended to the turn as it is.
  Json reply = Json::array();
  double reward = 0;
  bool done = false;
  int64_t tool_errors = 0;  ///< The calls that were malformed or failed. `reply` says why.
};

/// One episode's side of an environment. Its methods block for a bounded time, and one thread calls
/// them at a time. They throw an Error if the environment fails, which ends the episode. A tool's
/// failure is an observation instead. The destructor closes the episode, and does not wait.
class Session {
 public:
  virtual ~Session() = default;

  virtual Opening reset() = 0;
  virtual Observation step(const Action& action) = 0;

  /// It is called once after the last step, however the episode has ended unless by an Error.
  /// Returns a further reward, such as that of TRL's `get_reward` or verl's `calc_reward`.
  virtual double finish() { return 0; }
};

/// It is safe across threads: thousands of sessions may wait in it at once, and none of them waits
/// for another. It must outlive its sessions.
class Environment {
 public:
  virtual ~Environment() = default;

  /// It does not block.
  virtual std::unique_ptr<Session> open(EpisodeStart start) = 0;

  /// Whether a session has state that its steps change. A session that a checkpoint has interrupted
  /// then gets its earlier actions again.
  virtual bool is_stateful() const = 0;

  /// Makes every call that waits, and every later one, throw soon.
  virtual void cancel() = 0;
};

/// Starts the programs and lists their tools. What cannot be started is an InputError that names
/// its key in the job.
std::unique_ptr<Environment> make_environment(const EnvironmentSettings& settings);

}  // namespace ebb::detail
