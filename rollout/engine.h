#pragma once

#include <functional>

#include "rollout/decode_runner.h"
#include "rollout/scheduler.h"

namespace ebb {

struct RolloutOptions {
  SamplingRule sampling;
  Tokens stop_tokens;
  int64_t max_rows = 256;           ///< The samples that decode at once.
  int64_t max_sequence_tokens = 0;  ///< Of a prompt and its response.
  int64_t prefill_tokens = 4096;    ///< Of the prompts that are computed at once.
  /// If set, it is called with a response after each token, and says whether that token ends it.
  std::function<bool(TokenSpan response)> ends_response;
  /// The most decode steps that run before the host reads their tokens. By default that is 16 on a
  /// GPU and 1 on the CPU. It does not change the samples.
  std::optional<int64_t> burst_steps;
};

struct Request {
  TokenSpan prompt;
  int64_t max_new_tokens = 0;
  std::vector<RandomKey> keys;  ///< One for each sample. With the model, it decides every draw.
  std::vector<int64_t> limits;  ///< If not empty, each sample's own limit, up to `max_new_tokens`.
};

struct Response {
  Tokens tokens;  ///< Up to and including the first stop token.
  std::vector<float> logprobs;
  bool stopped = false;  ///< By a stop token or `ends_response`, not by the length limit.
};

/// Samples from the trainer's own weights. Nothing is kept from one call to the next, so no cached
/// key or value can outlive a weight update.
class RolloutEngine {
 public:
  /// The weights must have their final addresses: construct their memory manager first.
  RolloutEngine(const LanguageModel& model, const KvCache& cache, RolloutOptions options);

  /// The responses of each request, by sample.
  std::vector<std::vector<Response>> generate(const std::vector<Request>& requests);

  /// The same, but `goes_on` is asked before each prefill batch and each burst of decode steps.
  /// Once it returns false it must go on doing so, and the responses are left incomplete.
  std::vector<std::vector<Response>> generate(const std::vector<Request>& requests,
                                              const std::function<bool()>& goes_on);

 private:
  using Responses = std::vector<std::vector<Response>>;

  void prefill(const Admission& admission, const std::vector<Request>& requests,
               const std::function<bool()>& goes_on) const;
  void decode_burst(const std::vector<Row>& rows, const std::vector<Request>& requests,
                    Responses& responses);

  const LanguageModel& model_;
  const KvCache& cache_;
  RolloutOptions options_;
  DecodeRunner runner_;
};

}  // namespace ebb
