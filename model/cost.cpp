#include "model/cost.h"

#include "kernels/cuda/attention_splits.h"
#include "kernels/cuda/kernels.h"
#include "model/language_model.h"

namespace ebb {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);

/// Ranks that hold busy experts get more than their share of the tokens.
constexpr int64_t kExpertImbalance = 2;

/// The bytes of one token in each of a layer's tensors, on one rank.
struct TokenBytes {
  explicit TokenBytes(const Model& model) {
    const ModelConfig config = model.part().own_shape();
    const int64_t width = dtype_bytes(model.dtype());
    const int ranks = model.grid().tensor.size();
    hidden = config.hidden_size * width / ranks;
    gathered = ranks > 1 ? 3 * config.hidden_size * width : 0;
    queries = config.heads * config.head_size * width;
    qkv = (queries + 2 * config.kv_heads * config.head_size * width) *
          (config.query_key_norm ? 2 : 1);
    activated = config.mlp_size * width;
    log_sums = config.heads * kFloatBytes;
    if (config.lora) adapters = std::ssize(config.lora->targets) * config.lora->rank * width;
    if (const auto& experts = config.experts) {
      const int64_t rows =
          experts->per_token * (model.grid().expert.size() > 1 ? kExpertImbalance : 1);
      const int64_t dense = std::ranges::count(experts->in_layer, false) > 0 ? config.mlp_size : 0;
      activated = std::max(dense, rows * experts->mlp_size + experts->shared_mlp_size) * width;
      routed = (rows + experts->per_token + 3) * config.hidden_size * width +
               2 * model.config().experts->count * kFloatBytes;
    }
    up = activated * (config.activation == Activation::kSwiGlu ? 2 : 1);
  }

  /// What a layer keeps for its backward pass.
  int64_t kept(Recompute recompute) const {
    if (recompute == Recompute::kFull) return 3 * hidden;
    return 2 * hidden + qkv + queries + log_sums + up + adapters + routed +
           (recompute == Recompute::kNone ? 2 * hidden + activated : 0);
  }

  /// What is there only while a layer runs.
  int64_t passing() const { return gathered + 2 * routed; }

  int64_t hidden, gathered, queries, qkv, activated, up, log_sums;
  int64_t adapters = 0;
  int64_t routed = 0;
};

int64_t head_bytes(const Model& model, const MicrobatchShape& shape) {
  const auto [device, tokens, longest_sequence, response_share, context_ratio] = shape;
  if (!model.grid().is_last_stage()) return 0;
  const auto rows = static_cast<int64_t>(static_cast<double>(tokens) * response_share) + 1;
  const ModelConfig config = model.part().own_shape();
  const auto* language_model = dynamic_cast<const LanguageModel*>(&model);
  if (language_model == nullptr) return rows * config.hidden_size * 3 * kFloatBytes;
  const int64_t logit_rows = std::min(rows, language_model->most_chunk_rows(device));
  return (logit_rows * config.vocab_size + 3 * rows * config.hidden_size) *
         dtype_bytes(model.dtype());
}

/// Where flash attention cannot run, a sequence's scores exist whole.
int64_t attention_bytes(const Model& model, const MicrobatchShape& shape) {
  const auto [device, tokens, longest_sequence, response_share, context_ratio] = shape;
  if (device.is_cuda() && model.dtype() != at::kFloat) return 0;
  return 4 * model.part().own_shape().heads * longest_sequence * longest_sequence * kFloatBytes;
}

}  // namespace

double Model::forward_flops(const PassShape& pass) const {
  return pass.flops(config(), dynamic_cast<const LanguageModel*>(this) != nullptr);
}

int64_t Model::inference_bytes(const MicrobatchShape& shape) const {
  const Model& model = *this;
  const int64_t tokens = shape.tokens;
  const TokenBytes token(model);
  const int64_t layer =
      tokens * (9 * token.hidden + token.passing() +
                std::max(token.up + token.activated, 2 * token.qkv + token.queries));
  return std::max(layer + attention_bytes(model, shape),
                  tokens * token.hidden + head_bytes(model, shape));
}

int64_t Model::training_bytes(const MicrobatchShape& shape, Recompute recompute) const {
  const Model& model = *this;
  const int64_t tokens = shape.tokens;
  const TokenBytes token(model);
  const Group& stages = model.grid().pipeline;
  const int64_t kept = (stages.size() - stages.rank()) * tokens *
                       (model.part().own_layers().size() * token.kept(recompute) +
                        (stages.size() > 1 ? 7 : 3) * token.hidden);
  // One kernel gives all the experts' gradients, which are then added to the buffer.
  const auto experts = model.part().own_shape().experts;
  const int64_t expert_grads = experts ? 2 * experts->count * experts->mlp_size *
                                             model.config().hidden_size * dtype_bytes(model.dtype())
                                       : 0;
  // Flash attention's backward pass has the queries' gradient in fp32, and a key's for every query
  // head.
  const auto attention =
      static_cast<int64_t>(static_cast<double>(token.queries) * (5 + 2 * shape.context_ratio)) +
      token.qkv;
  const int64_t again = recompute == Recompute::kFull        ? token.kept(Recompute::kNone)
                        : recompute == Recompute::kSelective ? token.activated
                                                             : 0;
  const int64_t backward =
      expert_grads + tokens * (again + 3 * token.hidden + token.passing() +
                               std::max(token.up + token.activated, attention));
  return kept + std::max(backward + attention_bytes(model, shape), head_bytes(model, shape));
}

int64_t Model::decode_bytes(const MicrobatchShape& shape, bool truncates) const {
  const Model& model = *this;
  const int64_t rows = shape.tokens;
  const TokenBytes token(model);
  // Across tensor ranks, top-k and top-p work on several 64-bit copies of the logits.
  const int64_t logit =
      dtype_bytes(model.dtype()) + (truncates && model.grid().tensor.size() > 1 ? 56 : 0);
  const ModelConfig config = model.part().own_shape();
  const int splits =
      detail::max_attention_splits(divide_up(shape.longest_sequence, cuda::kPageTokens));
  const int64_t attention_workspace =
      kFloatBytes * detail::attention_workspace_floats(config.heads, config.head_size, splits);
  // All of this exists once in the graphs' pool, and once from the run before their capture.
  return 2 * rows *
         (config.vocab_size * logit + attention_workspace + token.kept(Recompute::kNone) +
          token.passing());
}

}  // namespace ebb
