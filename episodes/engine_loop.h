#pragma once

#include "episodes/generation.h"
#include "parallel/group.h"
#include "rollout/engine.h"

namespace ebb::detail {

/// Feeds a rollout engine from a queue, and publishes what it samples after every step. Requests
/// share the cached pages of common prefixes, so a later turn prefills only what is new.
///
/// Tensor-parallel ranks must decode the same sequences. The first of them has the queue, and tells
/// the others before each step which sequences it has added and removed.
class EngineLoop {
 public:
  /// Sampling gives only ids below `token_count`, which are those that have a token. Greedy
  /// decoding takes any id below the model's `vocab_size`, as `transformers` does.
  EngineLoop(RolloutEngine& engine, GenerationQueue& queue, int64_t token_count, int64_t vocab_size,
             Group tensor_ranks = {})
      : engine_(engine),
        queue_(queue),
        token_count_(token_count),
        vocab_size_(vocab_size),
        tensor_ranks_(std::move(tensor_ranks)) {}

  /// Steps the engine on the calling thread for as long as `goes_on` holds. When it returns or
  /// throws, the queue is closed and every unfinished generation has failed.
  void serve(const std::function<bool()>& goes_on);

  /// Steps the engine until `goes_on` or `tend` returns false. Both are called before each step,
  /// and `tend` only on the first rank. `goes_on` must give every rank the same answers. Afterwards
  /// the engine holds no sequence and no cached prefix, and every unfinished generation has failed.
  void run_rollout(const std::function<bool()>& goes_on, const std::function<bool()>& tend);

  /// How long the engine has had nothing to decode.
  double idle_seconds() const { return idle_.count(); }

  /// The tokens of all prompts, whether they were prefilled or found in the cache.
  int64_t prompt_tokens() const { return prompt_tokens_; }

 private:
  struct Sequence {
    std::shared_ptr<Generation> generation;
    size_t published = 0;  ///< How many tokens of the response the generation has been given.
  };

  void step();
  void await_work();
  void add(const std::shared_ptr<Generation>& generation);
  std::vector<SequenceId> remove_cancelled();
  void tell_others(bool ends, const std::vector<std::shared_ptr<Generation>>& added,
                   const std::vector<SequenceId>& removed) const;
  bool follow();
  void publish();
  void clear(const ApiError& error);

  RolloutEngine& engine_;
  GenerationQueue& queue_;
  int64_t token_count_;
  int64_t vocab_size_;
  Group tensor_ranks_;
  std::map<SequenceId, Sequence> sequences_;
  std::chrono::duration<double> idle_{0};
  int64_t prompt_tokens_ = 0;
};

}  // namespace ebb::detail
