#pragma once

#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>

#include "core/random.h"
#include "data/tokenizer/tokenizer.h"
#include "episodes/api_error.h"
#include "rollout/finish_reason.h"

/// What passes between the threads that serve clients and the one that steps the rollout engine.
namespace ebb::detail {

struct SamplingSettings {
  double temperature = 1;  ///< 0 is greedy.
  int64_t top_k = 0;       ///< 0 keeps all tokens.
  double top_p = 1;

  bool operator==(const SamplingSettings&) const = default;
};

struct GenerationRequest {
  Tokens prompt;
  int64_t max_new_tokens = 0;
  std::optional<SamplingSettings> sampling;  ///< Unset, the engine's own rule holds.
  std::vector<RandomKey> keys;               ///< One for each sample.
  /// It continues an episode, so it starts before new ones, whose pages could displace its own.
  bool continues = false;
  int64_t begun_tokens = 0;  ///< The prompt ends with this many tokens of the turn.
};

/// The next tokens of one sample. There is at least one.
struct SampleUpdate {
  int64_t sample = 0;
  Tokens tokens;
  std::vector<float> logprobs;
  std::optional<FinishReason> finish;  ///< It is set in the sample's last update.
  std::vector<int16_t> routing;        ///< The last update has that of the engine's Response.
};

/// One request on its way through the engine. Every method is safe across threads.
class Generation {
 public:
  explicit Generation(GenerationRequest request)
      : request_(std::move(request)), cancelled_(request_.keys.size()) {}

  const GenerationRequest& request() const { return request_; }

  /// Waits up to `patience` for updates. Throws the error of `fail` once none are left.
  std::vector<SampleUpdate> take_updates(std::chrono::milliseconds patience);

  /// Asks the engine to drop a sample, or all of them.
  void cancel(int64_t sample);
  void cancel_all();

  bool is_cancelled(int64_t sample) const;
  void publish(SampleUpdate update);
  void fail(const ApiError& error);

 private:
  const GenerationRequest request_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<bool> cancelled_;
  std::vector<SampleUpdate> updates_;
  std::optional<ApiError> error_;
};

/// The generations that the engine has not seen yet. Every method is safe across threads.
class GenerationQueue {
 public:
  void push(std::shared_ptr<Generation> generation);

  /// Ends a `wait`, for work that does not come through the queue.
  void wake();

  /// Waits up to `patience` for a `push` or a `wake` since the last call, and says if there was
  /// one.
  bool wait(std::chrono::milliseconds patience);

  bool empty() const;
  std::vector<std::shared_ptr<Generation>> take_all();

  /// Fails the generations that wait, and all later ones.
  void close(const ApiError& error);

 private:
  mutable std::mutex mutex_;
  bool woken_ = false;
  std::condition_variable changed_;
  std::vector<std::shared_ptr<Generation>> waiting_;
  std::optional<ApiError> error_;
};

}  // namespace ebb::detail
