// Gemma 4: Gemma 3's block with a norm of the values, larger heads in the layers of full attention,
// and soft-capped logits. The small models add per-layer embeddings and layers that share keys and
// values, and one model has experts beside each MLP.
#include <charconv>
#include <cmath>

#include "model/architectures/built_in.h"
#include "model/architectures/config_readers.h"

namespace ebb {
namespace {

using Heads = ModelConfig::Heads;

constexpr int64_t kMaxLayerInputSize = 65536;
constexpr int64_t kMaxHeadSize = 1024;

ConfigFields with_defaults(const ConfigFields& stated) {
  ConfigFields fields = stated.with_defaults({{"vocab_size", 262144},
                                              {"hidden_size", 2304},
                                              {"intermediate_size", 9216},
                                              {"num_hidden_layers", 30},
                                              {"num_attention_heads", 8},
                                              {"sliding_window", 512},
                                              {"hidden_size_per_layer_input", 256},
                                              {"vocab_size_per_layer_input", 262144},
                                              {"pad_token_id", 0},
                                              {"tie_word_embeddings", true}});
  if (fields.has("rope_parameters")) return fields;
  const nlohmann::json full = {
      {"rope_type", "proportional"}, {"partial_rotary_factor", 0.25}, {"rope_theta", 1e6}};
  return fields.with({{"rope_parameters", {{"full_attention", full}}}});
}

/// Proportional RoPE spans the whole head, and its `partial_rotary_factor` counts frequencies.
RotaryConfig read_rotary_of(const ConfigFields& fields, const std::string& type) {
  const ConfigFields own = fields_for_layer_type(fields, type);
  const ConfigFields rope = own.child("rope_parameters");
  if (rope.get<std::string>("rope_type", "") != "proportional") return read_rotary(own);
  const RotaryConfig rotary{
      .theta = rope.positive<double>("rope_theta"),
      .factor = rope.positive<double>("factor", 1),
      .kept_frequency_share = rope.positive<double>("partial_rotary_factor", 1)};
  if (rotary.kept_frequency_share > 1) rope.refuse("partial_rotary_factor", "expected at most 1");
  return rotary;
}

/// Transformers 5.17 writes each layer's own sizes, by the layer's number.
Heads read_heads_by_layer(const ConfigFields& fields, const ModelConfig& config, Heads sliding) {
  const ConfigFields by_layer = fields.child("per_layer_config");
  std::vector<Heads> heads(config.layers, sliding);
  for (const auto& [key, value] : by_layer.json().items()) {
    int64_t layer = -1;
    std::from_chars(key.data(), key.data() + key.size(), layer);
    if (layer < 0 || layer >= config.layers) by_layer.refuse(key, "there is no such layer");
    const ConfigFields own = by_layer.child(key);
    for (const auto& [name, setting] : own.json().items()) {
      if (name != "head_dim" && name != "num_key_value_heads") {
        own.refuse(name, "only head_dim and num_key_value_heads may differ by layer");
      }
    }
    heads[layer] = {own.positive("num_key_value_heads", sliding.kv_heads),
                    own.positive("head_dim", sliding.head_size)};
  }
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const Heads expected = config.windows[layer] > 0 ? sliding : heads.back();
    if (heads[layer].kv_heads != expected.kv_heads ||
        heads[layer].head_size != expected.head_size) {
      fields.refuse(
          "per_layer_config",
          "expected the same sizes for each layer of full attention, and none for the others");
    }
  }
  return heads.back();
}

void read_heads(const ConfigFields& fields, ModelConfig& config) {
  const Heads sliding{config.kv_heads, config.head_size};
  config.keys_are_values = fields.get("attention_k_eq_v", false);
  Heads full{config.keys_are_values
                 ? fields.positive("num_global_key_value_heads", sliding.kv_heads)
                 : sliding.kv_heads,
             fields.positive("global_head_dim", 512)};
  const bool by_layer = fields.json().contains("per_layer_config");
  if (by_layer) full = read_heads_by_layer(fields, config, sliding);
  if (config.heads % full.kv_heads != 0) {
    fields.refuse("num_attention_heads", concat(full.kv_heads, " KV heads do not divide that"));
  }
  if (full.head_size < sliding.head_size || full.head_size > kMaxHeadSize) {
    fields.refuse(
        by_layer ? "per_layer_config" : "global_head_dim",
        concat("the heads of full attention must have a size from head_dim to ", kMaxHeadSize));
  }
  config.sliding_heads = sliding;
  config.kv_heads = full.kv_heads;
  config.head_size = full.head_size;
  config.query_scale = std::sqrt(full.head_size);  // The logits are not scaled down.
}

void read_shared_layers(const ConfigFields& fields, const std::string& prefix,
                        ModelConfig& config) {
  config.shared_kv_layers = fields.get<int64_t>("num_kv_shared_layers", 0);
  config.doubles_shared_kv_mlp = fields.get("use_double_wide_mlp", false);
  if (config.shared_kv_layers < 0 || config.shared_kv_layers >= config.layers) {
    fields.refuse("num_kv_shared_layers", concat("expected from 0 to ", config.layers - 1));
  }
  const int64_t first = config.layers - config.shared_kv_layers;
  for (int64_t layer = first; layer < config.layers; ++layer) {
    const auto end = config.windows.begin() + first;
    if (std::find(config.windows.begin(), end, config.windows[layer]) == end) {
      fields.refuse("num_kv_shared_layers",
                    concat("layer ", layer, " has no earlier layer of its type to share with"));
    }
    // Checkpoints may hold these layers' own key and value weights, which nothing reads.
    for (const char* unused : {"k_", "v_"}) {
      config.carried_prefixes.push_back(concat(prefix, "layers.", layer, ".self_attn.", unused));
    }
  }
}

void read_layer_inputs(const ConfigFields& fields, ModelConfig& config) {
  const std::string key = "hidden_size_per_layer_input";
  config.layer_input_size = fields.get<int64_t>(key, 0);
  if (config.layer_input_size < 0 || config.layer_input_size > kMaxLayerInputSize) {
    fields.refuse(key, concat("expected from 0 to ", kMaxLayerInputSize));
  }
  if (config.layer_input_size > 0) fields.only("vocab_size_per_layer_input", config.vocab_size);
}

ExpertsConfig read_experts(const ConfigFields& fields, int64_t layers) {
  const ExpertsConfig sizes{.count = fields.positive("num_experts"),
                            .per_token = fields.positive("top_k_experts"),
                            .mlp_size = fields.positive("moe_intermediate_size")};
  if (sizes.per_token > sizes.count) {
    fields.refuse("top_k_experts", concat("there are only ", sizes.count, " experts"));
  }
  ExpertsConfig experts = read_expert_sizes(fields.with({{"num_experts_per_tok", nullptr}}),
                                            "num_experts", layers, sizes);
  experts.normalized = experts.learned_scales = experts.beside_mlp = true;
  experts.in_layer.assign(layers, true);
  return experts;
}

ModelConfig read_text(const ConfigFields& stated, const std::string& prefix) {
  const ConfigFields fields = with_defaults(stated);
  fields.only<std::string>("hidden_activation", "gelu_pytorch_tanh");
  // With "vision", only the tokens of an image see later ones.
  if (fields.get<std::string>("use_bidirectional_attention", "vision") != "vision") {
    fields.refuse("use_bidirectional_attention", "supported are null and vision");
  }
  ModelConfig config =
      read_llama_shape(fields.with({{"hidden_act", nullptr}, {"rope_parameters", nullptr}}),
                       {.max_positions = 131072, .kv_heads = 4, .head_size = 256});
  config.rotary = read_rotary_of(fields, "full_attention");
  config.sliding_rotary = read_rotary_of(fields, "sliding_attention");
  config.windows = read_layer_windows(fields, config.layers, read_window(fields),
                                      [](int64_t layer) { return (layer + 1) % 6 != 0; });
  config.windows.back() = 0;  // As in transformers, whatever layer_types says.
  read_heads(fields, config);
  read_shared_layers(fields, prefix, config);
  read_layer_inputs(fields, config);
  if (fields.get("enable_moe_block", false)) config.experts = read_experts(fields, config.layers);
  config.activation = Activation::kGeGlu;
  config.query_key_norm = true;
  config.qkv_bias = config.attention_out_bias = fields.get("attention_bias", false);
  config.embedding_scale = std::sqrt(config.hidden_size);
  config.logit_cap = fields.positive<double>("final_logit_softcapping", 0);
  return config;
}

Architecture with_prefix(const std::string& prefix) {
  Naming names = detail::architectures::sandwich_norm_naming();
  names.prefix = prefix;
  names.experts = "experts";
  names.backbone.insert({{"layer_inputs.tokens", "embed_tokens_per_layer"},
                         {"layer_inputs.projection", "per_layer_model_projection"},
                         {"layer_inputs.norm", "per_layer_projection_norm"}});
  names.block["mlp.router"] = "router.proj";
  names.block.insert({{"mlp.router_norm", "router.scale"},
                      {"mlp.expert_scales", "router.per_expert_scale"},
                      {"mlp_dense_output_norm", "post_feedforward_layernorm_1"},
                      {"mlp_experts_norm", "pre_feedforward_layernorm_2"},
                      {"mlp_experts_output_norm", "post_feedforward_layernorm_2"},
                      {"mlp_layer_input.gate", "per_layer_input_gate"},
                      {"mlp_layer_input.out", "per_layer_projection"},
                      {"mlp_layer_input.norm", "post_per_layer_input_norm"},
                      {"mlp_block_scale", "layer_scalar"}});
  return {.class_stem = "Gemma4",
          .read_config = [prefix](const ConfigFields& fields) { return read_text(fields, prefix); },
          .naming = names,
          .block_class = "TextDecoderLayer",
          .norm_placement = NormPlacement::kGemma4,
          .expert_storage = ExpertStorage::kStacked};
}

}  // namespace

Architecture detail::architectures::gemma4_text() { return with_prefix("model."); }

/// The published folders wrap the text model together with towers that Ebb does not run.
Architecture detail::architectures::gemma4() {
  Architecture wrapped = with_prefix("model.language_model.");
  wrapped.read_config = [read_text_model = wrapped.read_config](const ConfigFields& fields) {
    const ConfigFields text = fields.child("text_config");
    ModelConfig config = read_text_model(text);
    config.tied_embeddings = fields.get("tie_word_embeddings", true);
    config.pad_token = with_defaults(text).find<TokenId>("pad_token_id");
    config.carried_prefixes.insert(
        config.carried_prefixes.end(),
        {"model.vision_tower.", "model.embed_vision.", "model.audio_tower.", "model.embed_audio."});
    return config;
  };
  return wrapped;
}

}  // namespace ebb
