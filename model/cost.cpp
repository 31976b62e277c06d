// Adds up the costs that a model's layers have stated.
#include "model/cost.h"

#include "kernels/attention_schedule.h"
#include "kernels/cuda/attention_splits.h"
#include "kernels/cuda/kernels.h"
#include "kernels/delta_net_reference.h"
#include "model/language_model.h"

namespace ebb {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);

/// The costs of a rank's blocks. Sizes are in bytes for each token.
struct BlockCosts {
  explicit BlockCosts(const ModelPart& part, double context_ratio = 1) {
    const auto& lora = part.config.lora;
    const int64_t adapters =
        lora ? std::ssize(lora->targets) * lora->rank * part.element_bytes() : 0;
    for (const auto& [block, layers] : part.block_costs) {
      int64_t of_block = adapters;
      kept += adapters;
      for (const LayerCost& layer : layers) {
        add(layer, context_ratio);
        of_block += layer.kept + layer.recomputable;
      }
      largest_block = std::max(largest_block, of_block);
    }
    // Tensor parallelism gathers a layer's input, and holds its partial output and a gradient.
    const int ranks = part.grid.tensor.size();
    if (ranks > 1) communication += 3 * part.config.hidden_size * part.element_bytes();
  }

  void add(const LayerCost& layer, double context_ratio) {
    kept += layer.kept;
    recomputable += layer.recomputable;
    largest_recomputable = std::max(largest_recomputable, layer.recomputable);
    forward_temporaries = std::max(forward_temporaries, layer.forward_temporaries);
    const auto of_keys =
        static_cast<int64_t>(static_cast<double>(layer.backward_per_key) * context_ratio);
    backward_temporaries = std::max(backward_temporaries, layer.backward_temporaries + of_keys);
    backward_temporaries_on_cpu = std::max(
        {backward_temporaries_on_cpu, backward_temporaries, layer.backward_temporaries_on_cpu});
    bytes_per_segment = std::max(bytes_per_segment, layer.bytes_per_segment);
    chunk_bytes = std::max(chunk_bytes, layer.chunk_bytes_without_kernels);
    communication = std::max(communication, layer.communication);
    weight_grad_bytes = std::max(weight_grad_bytes, layer.weight_grad_bytes);
    matmul_weights = std::max(matmul_weights, layer.matmul_weights);
    key_value_bytes = std::max(key_value_bytes, layer.key_value_bytes);
    attention_heads = std::max(attention_heads, layer.attention_heads);
    if (layer.attention_heads > 0) {
      head_size = std::max(head_size, layer.attention_width / layer.attention_heads);
    }
  }

  // These two are sums over all the blocks.
  int64_t kept = 0;
  int64_t recomputable = 0;
  // The rest are the largest value of any block, or of any layer for the fields of LayerCost.
  int64_t largest_block = 0;
  int64_t largest_recomputable = 0;
  int64_t forward_temporaries = 0;
  int64_t backward_temporaries = 0;
  int64_t backward_temporaries_on_cpu = 0;
  int64_t bytes_per_segment = 0;
  int64_t chunk_bytes = 0;
  int64_t communication = 0;
  int64_t weight_grad_bytes = 0;
  int64_t matmul_weights = 0;
  int64_t key_value_bytes = 0;
  int64_t attention_heads = 0;
  int64_t head_size = 0;
};

/// The bytes of a token's rotary angles in a model with two tables of them. The margins that are
/// counted in hidden states cover a single table.
int64_t two_angle_tables_bytes(const ModelConfig& config) {
  return config.sliding_rotary ? 2 * config.head_size * kFloatBytes : 0;
}

/// The bytes of a token's per-layer embeddings for one block.
int64_t layer_input_bytes(const ModelPart& part) {
  return divide_up(part.config.layer_input_size * part.element_bytes(), part.grid.tensor.size());
}

/// The most bytes of a token's keys and values that pass from one block to the next.
int64_t shared_kv_bytes(const ModelPart& part) {
  if (part.config.shared_kv_layers == 0) return 0;
  int64_t values = 0;
  for (const bool sliding : {false, true}) {
    const auto [kv_heads, head_size] = part.config.heads_of(sliding);
    values += 2 * divide_up(kv_heads, part.grid.tensor.size()) * head_size;
  }
  return values * part.element_bytes();
}

/// What a token has beside its hidden state throughout a pass. The per-layer embeddings of all the
/// blocks are made at once, from several terms of their size, and so are their gradients.
int64_t side_bytes(const ModelPart& part) {
  constexpr int64_t kTerms = 6;
  return two_angle_tables_bytes(part.config) + 3 * shared_kv_bytes(part) +
         kTerms * part.config.layers * part.config.layer_input_size * part.element_bytes();
}

int64_t segments_of(const MicrobatchShape& shape) {
  return std::max(shape.segments,
                  divide_up(shape.tokens, std::max<int64_t>(shape.longest_sequence, 1)));
}

/// What a recurrent layer takes beside its bytes for each token.
int64_t recurrent_bytes(const BlockCosts& blocks, int64_t segments) {
  return segments * blocks.bytes_per_segment + blocks.chunk_bytes;
}

int64_t head_bytes(const Model& model, const MicrobatchShape& shape) {
  if (!model.grid().is_last_stage()) return 0;
  const auto rows =
      static_cast<int64_t>(static_cast<double>(shape.tokens) * shape.response_share) + 1;
  const ModelConfig config = model.part().own_shape();
  const auto* language_model = dynamic_cast<const LanguageModel*>(&model);
  if (language_model == nullptr) return rows * config.hidden_size * 3 * kFloatBytes;
  return language_model->chunk_bytes(shape.device, rows) +
         4 * rows * config.hidden_size * dtype_bytes(model.dtype());
}

/// On some processors a 16-bit matmul takes scratch memory. This allows it a copy of its weight,
/// which is at most three quarters of a layer's, as the projection to queries, keys and values is.
int64_t matmul_scratch_bytes(const Model& model, const BlockCosts& blocks,
                             const MicrobatchShape& shape) {
  if (!shape.device.is_cpu() || model.dtype() == at::kFloat) return 0;
  return blocks.matmul_weights * 3 / 4 * dtype_bytes(model.dtype());
}

/// The quantized operands of the matmuls in FP8 that hold theirs at one time, which are an MLP's
/// two.
int64_t fp8_operand_bytes(const Model& model, const MicrobatchShape& shape, bool trains) {
  // The CPU's reference multiplies fp32 copies.
  const int64_t copy = shape.device.is_cpu() ? kFloatBytes + 1 : 0;
  const ModelConfig& config = model.config();
  // A decode step reads weights that are held in FP8, and a backward pass their transposes.
  const int64_t weight_codes = trains || !config.numerics.fp8_weights ? 1 : 0;
  const int64_t routed =
      config.experts ? config.experts->per_token * (model.grid().expert.size() > 1 ? 2 : 1) : 1;
  int64_t largest = 0;
  int64_t previous = 0;
  int64_t scales = 0;  // The backward pass keeps those of the weights.
  for (const Fp8Matmul& matmul : model.part().fp8_matmuls) {
    const int64_t rows = round_up(shape.tokens, 16) * (matmul.experts > 0 ? routed : 1);
    const int64_t matrices = std::max<int64_t>(matmul.experts, 1);
    const int64_t weights = matmul.inputs * matmul.outputs;
    const int64_t forward =
        rows * (matmul.inputs + 2 * kFloatBytes) + weights * matrices * weight_codes;
    // A weight's gradient takes the codes of the output's gradient, and the transposes of both
    // sides.
    const int64_t backward = trains ? rows * 2 * matmul.outputs : 0;
    const int64_t copies = copy * (rows * (matmul.inputs + matmul.outputs) + 2 * weights);
    largest = std::max(largest, forward + std::max(previous, backward) + copies);
    previous = forward;
    scales += matmul.outputs * matrices * kFloatBytes * weight_codes;
  }
  return largest + scales * model.grid().pipeline.size();
}

bool uses_flash(const Model& model, const BlockCosts& blocks, const MicrobatchShape& shape) {
  constexpr int64_t kLargestFlashHead = 256;
  return shape.device.is_cuda() && model.dtype() != at::kFloat &&
         blocks.head_size <= kLargestFlashHead;
}

/// Where flash attention cannot run, the attention scores of a sequence exist whole.
int64_t score_bytes(const Model& model, const BlockCosts& blocks, const MicrobatchShape& shape) {
  if (uses_flash(model, blocks, shape)) return 0;
  return 4 * blocks.attention_heads * shape.longest_sequence * shape.longest_sequence * kFloatBytes;
}

/// The kernels for Hopper read a shared prompt in place. Flash attention needs a copy of its keys
/// and values for each sample, and its backward pass has gradients of that size.
int64_t copied_context_bytes(const Model& model, const BlockCosts& blocks,
                             const MicrobatchShape& shape, bool trains) {
  const bool reads_in_place = shape.on_hopper && model.dtype() == at::kBFloat16 &&
                              cuda::detail::packed_attention_supports(blocks.head_size);
  if (reads_in_place || !uses_flash(model, blocks, shape) || shape.context_ratio <= 1) return 0;
  const auto keys = static_cast<int64_t>(static_cast<double>(shape.tokens) * shape.context_ratio);
  return keys * blocks.key_value_bytes * (trains ? 2 : 1);
}

/// What the backward pass of attention takes on a GPU beside its bytes for each token. The bound
/// holds for every GPU, so that a plan does not depend on the machine that makes it.
int64_t attention_workspace_bytes(const Model& model, const BlockCosts& blocks,
                                  const MicrobatchShape& shape) {
  if (shape.device.is_cpu() || model.dtype() == at::kFloat) return 0;
  constexpr int64_t kMostMultiprocessors = 188;  // Those of an RTX PRO 6000.
  constexpr int64_t kTileRows = cuda::detail::kAttentionTileRows;
  // To be deterministic, flash attention gives each multiprocessor that the heads would leave idle
  // its own fp32 copy of a head's queries' gradient. It also pads each segment by a tile.
  const int64_t flash_rows = kMostMultiprocessors * (shape.longest_sequence + kTileRows) +
                             segments_of(shape) * blocks.attention_heads * kTileRows;
  const int64_t hopper_rows =
      cuda::detail::packed_attention_supports(blocks.head_size)
          ? kMostMultiprocessors * detail::kMostSlotsPerBlock * 2 * kTileRows
          : 0;
  return std::max(flash_rows, hopper_rows) * round_up(blocks.head_size, 32) * kFloatBytes;
}

}  // namespace

int64_t Model::inference_bytes(const MicrobatchShape& shape) const {
  const BlockCosts blocks(part_);
  const int64_t hidden = part_.hidden_bytes();
  // The CPU computes a 16-bit layer through fp32 copies.
  const int64_t temporaries =
      blocks.forward_temporaries * (shape.device.is_cpu() && dtype() != at::kFloat ? 2 : 1);
  // A forward pass holds at most a third of what a recurrent layer's backward pass does.
  const int64_t recurrent = recurrent_bytes(blocks, segments_of(shape)) / 3;
  const int64_t in_block =
      shape.tokens * (9 * hidden + side_bytes(part_) + blocks.communication + temporaries);
  return std::max(in_block + std::max(score_bytes(*this, blocks, shape), recurrent) +
                      matmul_scratch_bytes(*this, blocks, shape) +
                      copied_context_bytes(*this, blocks, shape, /*trains=*/false) +
                      fp8_operand_bytes(*this, shape, /*trains=*/false),
                  shape.tokens * hidden + head_bytes(*this, shape));
}

int64_t Model::training_bytes(const MicrobatchShape& shape, Recompute recompute) const {
  // The reference attention holds the gradients of only one segment's keys at a time.
  const bool holds_all_keys = uses_flash(*this, BlockCosts(part_), shape);
  const BlockCosts blocks(part_, holds_all_keys ? shape.context_ratio : 1);
  const int64_t hidden = part_.hidden_bytes();
  int64_t of_blocks = blocks.kept + blocks.recomputable;
  int64_t recomputed = 0;  // What the backward pass has computed again at one time.
  if (recompute == Recompute::kSelective) {
    of_blocks = blocks.kept;
    recomputed = blocks.largest_recomputable;
  } else if (recompute == Recompute::kFull) {
    of_blocks = part_.own_layers().size() * 2 * hidden;  // A block's input and its residual.
    recomputed = blocks.largest_block + 3 * hidden;
  }
  // In a pipeline, a stage holds one microbatch for itself and one for each later stage.
  const Group& stages = grid().pipeline;
  const int64_t kept = (stages.size() - stages.rank()) * shape.tokens *
                       (of_blocks + side_bytes(part_) + (stages.size() > 1 ? 7 : 3) * hidden);
  const int64_t temporaries =
      shape.device.is_cpu() ? blocks.backward_temporaries_on_cpu : blocks.backward_temporaries;
  const int64_t backward =
      blocks.weight_grad_bytes + recurrent_bytes(blocks, segments_of(shape)) +
      score_bytes(*this, blocks, shape) + matmul_scratch_bytes(*this, blocks, shape) +
      attention_workspace_bytes(*this, blocks, shape) +
      copied_context_bytes(*this, blocks, shape, /*trains=*/true) +
      fp8_operand_bytes(*this, shape, /*trains=*/true) +
      shape.tokens * (recomputed + 3 * hidden + blocks.communication + temporaries);
  return kept + std::max(backward, head_bytes(*this, shape));
}

int64_t Model::wave_member_bytes(const MicrobatchShape& shape) const {
  // A token has a state in three parts, its embeddings and its rotary angles. It also has a few
  // indices of its own, and some for each key that attention reads.
  const auto indices = static_cast<int64_t>(64 + 16 * shape.context_ratio);
  const int64_t beside = std::max(config().head_size * kFloatBytes, side_bytes(part_));
  return shape.tokens * (5 * part_.hidden_bytes() + beside + indices);
}

int64_t Model::block_input_bytes(const MicrobatchShape& shape) const {
  const int64_t tokens = round_up(shape.tokens, grid().tensor.size());
  const int64_t further = layer_input_bytes(part_) + shared_kv_bytes(part_);
  // Each of the three further tensors may be padded where it is stored.
  constexpr int64_t kPadding = 3 * 4096;
  return tokens * (2 * part_.hidden_bytes() + further) + (further > 0 ? kPadding : 0);
}

int64_t Model::decode_bytes(const MicrobatchShape& shape, bool truncates) const {
  const BlockCosts blocks(part_);
  // Across tensor ranks, top-k and top-p work on several 64-bit copies of the logits.
  // Batch-invariant sampling keeps the statistics of the logits' tiles beside them, or the two
  // parts that it joins them from.
  const bool invariant = config().numerics.batch_invariant;
  const bool joins = detail::LanguageHead::is_computed_in_two(config().vocab_size, invariant);
  const int64_t logit = kFloatBytes * (joins ? 2 : 1) + (invariant && !joins ? 1 : 0) +
                        (truncates && grid().tensor.size() > 1 ? 56 : 0);
  const ModelConfig own = part_.own_shape();
  const int splits =
      detail::max_attention_splits(divide_up(shape.longest_sequence, cuda::kPageTokens));
  const int64_t attention_workspace =
      kFloatBytes * detail::attention_workspace_floats(own.heads, own.head_size, splits);
  // All of this exists once in the graphs' pool, and once from the run before their capture.
  return 2 * shape.tokens *
             (own.vocab_size * logit + attention_workspace + blocks.largest_block +
              blocks.forward_temporaries + blocks.communication + side_bytes(part_)) +
         2 * recurrent_bytes(blocks, detail::kReferenceStepRows) +
         2 * fp8_operand_bytes(*this, shape, /*trains=*/false);
}

double Model::forward_flops(const PassShape& pass) const {
  if (!whole_cost_) {
    const std::unique_ptr<Model> unsplit = grid().splits_model() ? whole() : nullptr;
    whole_cost_.emplace();
    for (const auto& [block, layers] : (unsplit ? unsplit->part_ : part_).block_costs) {
      for (const LayerCost& layer : layers) {
        whole_cost_->matmul_weights += layer.matmul_weights;
        whole_cost_->attention_width += layer.attention_width;
      }
    }
  }
  const auto times = [](int64_t a, int64_t b) {
    return static_cast<double>(a) * static_cast<double>(b);
  };
  const int64_t head_weights = language_head_ ? config().vocab_size * config().hidden_size : 0;
  return 2 * times(pass.tokens, whole_cost_->matmul_weights) +
         4 * times(pass.attended, whole_cost_->attention_width) +
         2 * times(pass.response_tokens, head_weights);
}

}  // namespace ebb
