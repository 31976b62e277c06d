#pragma once

#include "episodes/generation.h"
#include "rollout/engine.h"

namespace ebb::detail {

/// Feeds a rollout engine from a queue, and publishes what it samples after every step.
class EngineLoop {
 public:
  /// Sampling gives only ids below `token_count`, which are those that have a token. Greedy
  /// decoding takes any id below the model's `vocab_size`, as `transformers` does.
  EngineLoop(RolloutEngine& engine, GenerationQueue& queue, int64_t token_count, int64_t vocab_size)
      : engine_(engine), queue_(queue), token_count_(token_count), vocab_size_(vocab_size) {}

  /// Steps the engine on the calling thread for as long as `goes_on` holds. When it returns or
  /// throws, the queue is closed and every unfinished generation has failed.
  void run(const std::function<bool()>& goes_on);

 private:
  struct Sequence {
    std::shared_ptr<Generation> generation;
    size_t published = 0;  ///< How many tokens of the response the generation has been given.
  };

  void add(const std::shared_ptr<Generation>& generation);
  void remove_cancelled();
  void publish();
  void close(const ApiError& error);

  RolloutEngine& engine_;
  GenerationQueue& queue_;
  int64_t token_count_;
  int64_t vocab_size_;
  std::map<SequenceId, Sequence> sequences_;
};

}  // namespace ebb::detail
