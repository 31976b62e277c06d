#pragma once

#include <functional>
#include <map>

#include "rollout/decode_runner.h"
#include "rollout/finish_reason.h"
#include "rollout/scheduler.h"

namespace ebb {

struct RolloutOptions {
  SamplingRule sampling;
  Tokens stop_tokens;
  int64_t max_rows = 256;           ///< The samples that decode at once.
  int64_t max_sequence_tokens = 0;  ///< The most in a prompt and its whole response.
  int64_t prefill_tokens = 4096;    ///< The most tokens that one prefill batch attends to.
  /// If set, it is called with the current turn after each token, and says whether that token ends
  /// it.
  std::function<bool(TokenSpan response)> ends_response;
  /// The most decode steps that run before the host reads their tokens. By default that is 32 on a
  /// GPU and 1 on the CPU. It does not change the samples.
  std::optional<int64_t> burst_steps;
  /// A sequence starts if the cache then has room for all running ones to grow by this many tokens.
  /// With less, more run at once, and more are preempted and prefilled again.
  int64_t headroom_tokens = 256;
};

struct Request {
  TokenSpan prompt;
  int64_t max_new_tokens = 0;
  /// One key for each sample. With the model and the tokens so far, it decides every sampled token.
  std::vector<RandomKey> keys;
  std::vector<int64_t> limits;  ///< If not empty, each sample's own limit, up to `max_new_tokens`.
  /// The sequences keep their cache when a turn ends, because they are going to be extended.
  bool keeps_cache = false;
  /// If set, it replaces the engine's rule. Requests with different rules still decode together.
  std::optional<SamplingRule> sampling;
  /// The request reads the cached pages of any earlier one that began with the same tokens and had
  /// this set, even if that one has ended. Call `drop_cache` when the weights change.
  bool caches_prefix = false;
  bool goes_first = false;  ///< It starts before the waiting requests that lack this.
  /// The prompt ends with this many tokens of the turn, which `ends_response` is to see.
  int64_t begun_tokens = 0;
};

/// All that follows a prompt.
struct Response {
  Tokens tokens;                ///< A turn includes the stop token that ended it.
  std::vector<float> logprobs;  ///< It is 0 for a token that `extend` has added.
  std::vector<bool> sampled;    ///< It is false for such a token, so it can serve as a loss mask.
  /// Why the last turn ended. It is unset while that turn goes on.
  std::optional<FinishReason> finish;
  /// If the cache records it, a turn's end sets this to the experts of every token but the last,
  /// from the prompt's first on: [tokens, layers, experts for each token].
  std::vector<int16_t> routing;
};

using EndedResponses = std::map<SequenceId, const Response*>;

/// Samples from the trainer's own weights, with continuous batching over a paged KV cache. Between
/// two calls of `step`, sequences can be added, extended, paused and removed. None of that changes
/// what the others sample.
///
/// Engines may share a cache if only one of them holds sequences at a time.
class RolloutEngine {
 public:
  /// The weights must have their final addresses: construct their memory manager first.
  RolloutEngine(const LanguageModel& model, const KvCache& cache, RolloutOptions options);

  /// Runs the requests to their end, and returns the responses of each, by sample. The engine must
  /// hold no sequences. It holds none afterwards, so no cached key outlives a weight update.
  std::vector<std::vector<Response>> generate(const std::vector<Request>& requests);

  /// The same, but `goes_on` is asked before each prefill batch and each burst of decode steps.
  /// Once it returns false it must go on doing so, and unfinished responses are aborted.
  std::vector<std::vector<Response>> generate(const std::vector<Request>& requests,
                                              const std::function<bool()>& goes_on);

  /// Gets the responses that have ended in one step. The `request` of each id is an index into the
  /// requests.
  using OnEnd = std::function<void(const EndedResponses&)>;

  /// The same, and `on_end` gets the responses as soon as they have ended.
  std::vector<std::vector<Response>> generate(const std::vector<Request>& requests,
                                              const std::function<bool()>& goes_on,
                                              const OnEnd& on_end);

  /// Queues a request, and returns the `request` of its sequences' ids. The prompt is copied.
  int64_t add(const Request& request);

  /// Whether some sequence decodes or waits to.
  bool has_work() const { return !scheduler_.done(); }

  /// Admits the sequences that fit, prefills them, and runs one burst of decode steps. Returns the
  /// sequences whose turn has ended. They stay in the engine until they are removed.
  std::vector<SequenceId> step();

  const Response& response(SequenceId id) const;

  /// Appends tokens, such as a tool's result, to a sequence whose turn has ended or that is paused,
  /// and starts a turn of at most `max_new_tokens`. Only what is not cached yet is prefilled.
  void extend(SequenceId id, TokenSpan tokens, int64_t max_new_tokens);

  /// Interrupts a turn, and lets it go on. A paused sequence keeps its cache while there is room.
  void pause(SequenceId id);
  void resume(SequenceId id);

  /// Forgets a sequence, and returns its response. A turn that had not ended is aborted.
  Response remove(SequenceId id);

  /// Forgets all cached keys and values. Call it if the weights change, or the cache is offloaded,
  /// while the engine holds sequences. They are prefilled again when they go on.
  void drop_cache() { scheduler_.drop_pages(); }

  const RolloutOptions& options() const { return options_; }

  /// How many tokens the engine has prefilled since it was made.
  int64_t prefilled_tokens() const { return prefilled_tokens_; }

 private:
  struct Sequence {
    int64_t length() const { return std::ssize(*prompt) + std::ssize(response.tokens); }
    int64_t tokens_left() const { return response.finish ? 0 : limit - length(); }
    Tokens all_tokens() const;

    std::shared_ptr<const Tokens> prompt;
    RandomKey key;
    int64_t limit;     // The length at which the current turn ends.
    int64_t reserved;  // The length that the scheduler expects. It is at least `limit`.
    bool keeps_cache;
    std::optional<SamplingRule> sampling;
    bool caches_prefix;
    Tokens turn;         // It is kept only for `ends_response`.
    int64_t cached = 0;  // How many tokens the row's pages hold.
    bool paused = false;
    bool overran = false;  // The device went on past its end, so its state is of no use.
    Response response;
  };

  const Sequence& sequence(SequenceId id) const;
  Sequence& sequence(SequenceId id);
  void require_length(int64_t tokens) const;
  std::vector<SequenceId> step_while(const std::function<bool()>& goes_on);
  void prefill(const Admission& admission, const std::function<bool()>& goes_on);
  Scheduler empty_scheduler() const;
  void remember_prefix(SequenceId id);
  void release(SequenceId id);
  void reserve_pages(int64_t steps);
  void decode_burst();
  void append(Sequence& sequence, TokenId token, float logprob) const;

  const LanguageModel& model_;
  const KvCache& cache_;
  RolloutOptions options_;
  DecodeRunner runner_;
  Scheduler scheduler_;
  std::map<SequenceId, Sequence> sequences_;
  int64_t prefilled_tokens_ = 0;
};

}  // namespace ebb
