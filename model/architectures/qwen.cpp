// Qwen2 and Qwen3, each dense or as a mixture of experts.
#include <set>

#include "model/architectures/built_in.h"
#include "model/architectures/config_readers.h"

namespace ebb {
namespace {

void read_qwen_windows(const ConfigFields& fields, ModelConfig& config) {
  const int64_t window = fields.get("use_sliding_window", false) ? read_window(fields) : 0;
  config.windows = read_layer_windows(fields, config.layers, window, [&](int64_t layer) {
    return layer >= fields.get<int64_t>("max_window_layers", 28);
  });
}

ModelConfig read_qwen2(const ConfigFields& fields) {
  ModelConfig config = read_llama_shape(fields, {.max_positions = 32768, .kv_heads = 32});
  config.qkv_bias = true;
  read_qwen_windows(fields, config);
  return config;
}

ModelConfig read_qwen3(const ConfigFields& fields) {
  ModelConfig config =
      read_llama_shape(fields, {.max_positions = 32768, .kv_heads = 32, .head_size = 128});
  config.qkv_bias = config.attention_out_bias = fields.get("attention_bias", false);
  config.query_key_norm = true;
  read_qwen_windows(fields, config);
  return config;
}

/// `defaults` are the architecture's.
ExpertsConfig read_experts(const ConfigFields& fields, int64_t layers,
                           const ExpertsConfig& defaults) {
  fields.only("use_sliding_window", false);
  const std::string count_key = fields.has("num_experts") ? "num_experts" : "num_local_experts";
  ExpertsConfig experts = read_expert_sizes(fields, count_key, layers, defaults);
  const auto dense = fields.get<std::set<int64_t>>("mlp_only_layers", {});
  for (int64_t layer = 0; layer < layers; ++layer) {
    experts.in_layer.push_back(!dense.contains(layer) &&
                               (layer + 1) % fields.positive("decoder_sparse_step", 1) == 0);
  }
  return experts;
}

ModelConfig read_qwen2_moe(const ConfigFields& fields) {
  ModelConfig config = read_llama_shape(fields, {.max_positions = 32768, .kv_heads = 16});
  config.qkv_bias = fields.get("qkv_bias", true);
  config.experts =
      read_experts(fields, config.layers, {.count = 60, .per_token = 4, .mlp_size = 1408});
  config.experts->shared_mlp_size = fields.positive("shared_expert_intermediate_size", 5632);
  return config;
}

ModelConfig read_qwen3_moe(const ConfigFields& fields) {
  ModelConfig config = read_llama_shape(fields, {.max_positions = 32768, .kv_heads = 4});
  config.qkv_bias = config.attention_out_bias = fields.get("attention_bias", false);
  config.query_key_norm = true;
  config.experts =
      read_experts(fields, config.layers, {.count = 128, .per_token = 8, .mlp_size = 768});
  return config;
}

}  // namespace

Architecture detail::architectures::qwen2() { return {"Qwen2", read_qwen2, llama_naming()}; }

Architecture detail::architectures::qwen2_moe() {
  return {"Qwen2Moe", read_qwen2_moe, llama_naming()};
}

Architecture detail::architectures::qwen3() { return {"Qwen3", read_qwen3, llama_naming()}; }

Architecture detail::architectures::qwen3_moe() {
  return {"Qwen3Moe", read_qwen3_moe, llama_naming()};
}

}  // namespace ebb
