// Qwen3.5, dense or as a mixture of experts. Most of its blocks have Gated DeltaNet in place of
// attention, and in the others a gate multiplies attention's output.
#include "model/architectures/built_in.h"
#include "model/architectures/config_readers.h"

namespace ebb {
namespace {

constexpr int64_t kMaxLinearSize = 4096;

std::vector<bool> read_linear_layers(const ConfigFields& fields, int64_t layers) {
  const auto kinds = fields.find<std::vector<std::string>>("layer_types");
  if (kinds && std::ssize(*kinds) != layers) {
    fields.refuse("layer_types", concat("expected one for each of ", layers, " layers"));
  }
  std::vector<bool> linear(layers);
  for (int64_t layer = 0; layer < layers; ++layer) {
    linear[layer] = kinds ? (*kinds)[layer] != "full_attention"
                          : (layer + 1) % fields.positive("full_attention_interval", 4) != 0;
    if (kinds && linear[layer] && (*kinds)[layer] != "linear_attention") {
      fields.refuse("layer_types", "supported are full_attention and linear_attention");
    }
  }
  return linear;
}

DeltaNetConfig read_delta_net(const ConfigFields& fields, int64_t layers) {
  const auto size = [&](const char* key, int64_t fallback) {
    const int64_t value = fields.positive(key, fallback);
    if (value > kMaxLinearSize) fields.refuse(key, concat("the limit is ", kMaxLinearSize));
    return value;
  };
  DeltaNetConfig sizes{.key_heads = size("linear_num_key_heads", 16),
                       .value_heads = size("linear_num_value_heads", 32),
                       .key_size = size("linear_key_head_dim", 128),
                       .value_size = size("linear_value_head_dim", 128),
                       .convolution_size = size("linear_conv_kernel_dim", 4),
                       .in_layer = read_linear_layers(fields, layers)};
  if (sizes.value_heads % sizes.key_heads != 0) {
    fields.refuse("linear_num_value_heads",
                  concat(sizes.key_heads, " key heads do not divide that"));
  }
  if (sizes.convolution_size < 2) fields.refuse("linear_conv_kernel_dim", "expected at least 2");
  return sizes;
}

/// Without images, the three axes of its multimodal rotary embedding all hold the same position.
ModelConfig read_blocks(const ConfigFields& fields, int64_t default_kv_heads) {
  fields.only("attn_output_gate", true);
  ModelConfig config = read_llama_shape(fields, {.max_positions = 32768,
                                                 .kv_heads = default_kv_heads,
                                                 .head_size = 256,
                                                 .rotated_share = 0.25});
  config.qkv_bias = config.attention_out_bias = fields.get("attention_bias", false);
  config.query_key_norm = config.unit_offset_norm = config.gates_attention = true;
  config.delta_net = read_delta_net(fields, config.layers);
  config.carried_prefixes = {"mtp."};  // Transformers does not run multi-token prediction either.
  return config;
}

ModelConfig read_dense(const ConfigFields& fields) { return read_blocks(fields, 4); }

ModelConfig read_with_experts(const ConfigFields& fields) {
  const int64_t shared_size = fields.positive("shared_expert_intermediate_size", 512);
  ModelConfig config = read_blocks(fields.with({{"intermediate_size", shared_size}}), 2);
  config.experts = read_expert_sizes(fields, "num_experts", config.layers,
                                     {.count = 256, .per_token = 8, .mlp_size = 512});
  config.experts->normalized = true;
  config.experts->shared_mlp_size = shared_size;
  config.experts->in_layer.assign(config.layers, true);
  return config;
}

Architecture text_model(std::string class_stem, ModelConfig (*read_config)(const ConfigFields&)) {
  Naming names = llama_naming();
  names.block.insert({{"delta_net.qkv_proj", "linear_attn.in_proj_qkv"},
                      {"delta_net.gate_proj", "linear_attn.in_proj_z"},
                      {"delta_net.beta_proj", "linear_attn.in_proj_b"},
                      {"delta_net.step_proj", "linear_attn.in_proj_a"},
                      {"delta_net.convolution", "linear_attn.conv1d"},
                      {"delta_net.log_decay_rate", "linear_attn.A_log"},
                      {"delta_net.step_bias", "linear_attn.dt_bias"},
                      {"delta_net.norm", "linear_attn.norm"},
                      {"delta_net.out_proj", "linear_attn.out_proj"}});
  return {.class_stem = std::move(class_stem),
          .read_config = read_config,
          .naming = names,
          .classifier_class = "TextForSequenceClassification",
          .older_prefixes = {{"model.language_model.", names.prefix}},
          .expert_storage = ExpertStorage::kStacked};
}

/// The published folders wrap the text model together with a vision tower, which Ebb does not run.
Architecture with_vision_tower(const Architecture& text) {
  Architecture wrapped{
      .class_stem = text.class_stem, .naming = text.naming, .expert_storage = text.expert_storage};
  wrapped.naming.prefix = "model.language_model.";
  wrapped.read_config = [read_text = text.read_config](const ConfigFields& fields) {
    ModelConfig config = read_text(fields.child("text_config"));
    config.tied_embeddings = fields.get("tie_word_embeddings", false);
    config.pad_token = fields.child("text_config").find<TokenId>("pad_token_id");
    config.carried_prefixes.emplace_back("model.visual.");
    return config;
  };
  return wrapped;
}

}  // namespace

Architecture detail::architectures::qwen3_5_text() { return text_model("Qwen3_5", read_dense); }

Architecture detail::architectures::qwen3_5_moe_text() {
  return text_model("Qwen3_5Moe", read_with_experts);
}

Architecture detail::architectures::qwen3_5() { return with_vision_tower(qwen3_5_text()); }

Architecture detail::architectures::qwen3_5_moe() { return with_vision_tower(qwen3_5_moe_text()); }

}  // namespace ebb
