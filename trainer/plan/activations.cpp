#include "trainer/plan/activations.h"

#include "model/language_model.h"

namespace ebb {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);

/// The bytes of one token in each of a layer's tensors.
struct TokenBytes {
  explicit TokenBytes(const Model& model)
      : TokenBytes(model.config(), dtype_bytes(model.dtype())) {}

  TokenBytes(const ModelConfig& config, int64_t width)
      : hidden(config.hidden_size * width),
        queries(config.heads * config.head_size * width),
        qkv((queries + 2 * config.kv_heads * config.head_size * width) *
            (config.query_key_norm ? 2 : 1)),
        activated(config.mlp_size * width),
        up(activated * (config.activation == Activation::kSwiGlu ? 2 : 1)),
        log_sums(config.heads * kFloatBytes) {}

  /// What a layer keeps for its backward pass.
  int64_t kept(Recompute recompute) const {
    if (recompute == Recompute::kFull) return 3 * hidden;
    return 2 * hidden + qkv + queries + log_sums + up +
           (recompute == Recompute::kNone ? 2 * hidden + activated : 0);
  }

  int64_t hidden, queries, qkv, activated, up, log_sums;
};

}  // namespace

int64_t ActivationSizes::head_bytes(const Model& model, int64_t tokens) const {
  const auto rows = static_cast<int64_t>(static_cast<double>(tokens) * response_share) + 1;
  const ModelConfig& config = model.config();
  const auto* language_model = dynamic_cast<const LanguageModel*>(&model);
  if (language_model == nullptr) return rows * config.hidden_size * 3 * kFloatBytes;
  const int64_t logit_rows = std::min(rows, language_model->most_chunk_rows(device));
  return (logit_rows * config.vocab_size + 3 * rows * config.hidden_size) *
         dtype_bytes(model.dtype());
}

/// Where flash attention cannot run, a sequence's scores exist whole.
int64_t ActivationSizes::attention_bytes(const Model& model) const {
  if (device.is_cuda() && model.dtype() != at::kFloat) return 0;
  return 4 * model.config().heads * longest_sequence * longest_sequence * kFloatBytes;
}

int64_t ActivationSizes::scoring_bytes(const Model& model, int64_t tokens) const {
  const TokenBytes token(model);
  const int64_t layer = tokens * (9 * token.hidden + std::max(token.up + token.activated,
                                                              2 * token.qkv + token.queries));
  return std::max(layer + attention_bytes(model),
                  tokens * token.hidden + head_bytes(model, tokens));
}

int64_t ActivationSizes::training_bytes(const Model& model, int64_t tokens,
                                        Recompute recompute) const {
  const TokenBytes token(model);
  const int64_t kept = tokens * (model.config().layers * token.kept(recompute) + 3 * token.hidden);
  // Flash attention's backward pass has the queries' gradient in fp32, and a key's for every query
  // head.
  const auto attention =
      static_cast<int64_t>(static_cast<double>(token.queries) * (5 + 2 * context_ratio)) +
      token.qkv;
  const int64_t again = recompute == Recompute::kFull        ? token.kept(Recompute::kNone)
                        : recompute == Recompute::kSelective ? token.activated
                                                             : 0;
  const int64_t backward =
      tokens * (again + 3 * token.hidden + std::max(token.up + token.activated, attention));
  return kept + std::max(backward + attention_bytes(model), head_bytes(model, tokens));
}

int64_t ActivationSizes::decoding_bytes(const Model& model, int64_t rows) const {
  const TokenBytes token(model);
  // Once in the graphs' pool, and once from the run before their capture.
  return 2 * rows *
         (model.config().vocab_size * dtype_bytes(model.dtype()) + token.kept(Recompute::kNone));
}

}  // namespace ebb
