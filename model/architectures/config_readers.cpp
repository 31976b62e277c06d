#include "model/architectures/config_readers.h"

#include <cmath>

namespace ebb {

namespace {

constexpr int64_t kMaxLayers = 10000;
constexpr int64_t kMaxExperts = 200'000;  // In all layers together.

double read_rotated_share(const ConfigFields& fields, const ConfigFields& rope,
                          std::optional<double> fallback) {
  const std::string key = "partial_rotary_factor";
  if (!fallback) {
    fields.only(key, 1.0);
    rope.only(key, 1.0);
    return 1;
  }
  const ConfigFields& stating = rope.has(key) ? rope : fields;
  const auto share = stating.positive<double>(key, fallback);
  if (share > 1) stating.refuse(key, "expected at most 1");
  return share;
}

/// As in transformers, a value at the top level overrides the nested one.
double read_original_positions(const ConfigFields& fields, const ConfigFields& rope) {
  const std::string key = "original_max_position_embeddings";
  return fields.has(key) ? fields.positive<double>(key)
         : rope.has(key) ? rope.positive<double>(key)
                         : fields.positive<double>("max_position_embeddings");
}

/// How many times longer the context is than the original one.
double read_context_factor(const ConfigFields& fields, const ConfigFields& rope) {
  if (rope.has("factor")) return rope.positive<double>("factor");
  return fields.positive<double>("max_position_embeddings") / read_original_positions(fields, rope);
}

std::vector<double> read_factor_list(const ConfigFields& rope, const std::string& key) {
  auto factors = rope.get<std::vector<double>>(key, {});
  if (factors.empty() || std::ranges::min(factors) <= 0) {
    rope.refuse(key, "longrope needs a list of positive numbers");
  }
  return factors;
}

RotaryConfig::LongRope read_long_rope(const ConfigFields& fields, const ConfigFields& rope) {
  const double original = read_original_positions(fields, rope);
  if (original < 2) rope.refuse("original_max_position_embeddings", "expected at least 2");
  const double factor = std::max(read_context_factor(fields, rope), 1.0);
  const double implied = std::sqrt(1 + std::log(factor) / std::log(original));
  return {.short_factors = read_factor_list(rope, "short_factor"),
          .long_factors = read_factor_list(rope, "long_factor"),
          .original_positions = static_cast<int64_t>(original),
          .attention_factor = rope.positive<double>("attention_factor", implied)};
}

void read_yarn(const ConfigFields& fields, const ConfigFields& rope, RotaryConfig& rotary) {
  const double original = read_original_positions(fields, rope);
  rotary.factor = read_context_factor(fields, rope);
  if (rotary.theta <= 1) fields.refuse("rope_theta", "YaRN needs a base above 1");
  const auto magnitude = [&](double weight) {
    return 1 + 0.1 * weight * std::log(std::max(rotary.factor, 1.0));
  };
  const double weight = rope.get("mscale", 0.0);
  const double divisor_weight = rope.get("mscale_all_dim", 0.0);
  const double implied = weight > 0 && divisor_weight > 0
                             ? magnitude(weight) / magnitude(divisor_weight)
                             : magnitude(1);
  rotary.yarn = {original, rope.positive<double>("beta_fast", 32),
                 rope.positive<double>("beta_slow", 1), rope.get("truncate", true),
                 rope.positive<double>("attention_factor", implied)};
}

}  // namespace

int64_t read_layers(const ConfigFields& fields, const std::string& key,
                    std::optional<int64_t> fallback) {
  const int64_t layers = fields.positive(key, fallback);
  if (layers > kMaxLayers) fields.refuse(key, concat("the limit is ", kMaxLayers));
  return layers;
}

Activation read_plain_activation(const ConfigFields& fields, const std::string& key,
                                 const std::string& fallback) {
  const std::string name = fields.get(key, fallback);
  if (name == "gelu") return Activation::kGelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh") return Activation::kGeluTanh;
  if (name == "relu") return Activation::kRelu;
  fields.refuse(key, "supported are gelu, gelu_new, gelu_pytorch_tanh and relu");
}

RotaryConfig read_rotary(const ConfigFields& fields) { return read_rotary(fields, {}); }

/// Transformers 4 has `rope_theta` beside `rope_scaling`; 5 nests both in `rope_parameters`.
RotaryConfig read_rotary(const ConfigFields& fields, const LlamaDefaults& defaults) {
  const std::string nest = fields.has("rope_parameters") ? "rope_parameters" : "rope_scaling";
  const ConfigFields rope = fields.child(nest);
  const ConfigFields older = fields.child("rope_scaling");
  const auto kind_key = [](const ConfigFields& in) {
    return in.has("rope_type") ? "rope_type" : "type";
  };
  for (const auto& [key, value] : older.json().items()) {
    if (rope.json().value(key == "type" ? kind_key(rope) : key, nlohmann::json()) != value) {
      older.refuse(key, "rope_parameters says otherwise");
    }
  }
  for (const auto& [key, value] : rope.json().items()) {
    if (value.is_object()) rope.refuse(key, "settings by kind of layer are not supported");
  }

  RotaryConfig rotary;
  rotary.rotated_share = read_rotated_share(fields, rope, defaults.rotated_share);
  rotary.theta =
      rope.positive<double>("rope_theta", fields.positive<double>("rope_theta", defaults.theta));
  if (fields.get("rope_theta", rotary.theta) != rotary.theta) {
    fields.refuse("rope_theta", concat(nest, " says ", rotary.theta));
  }
  const auto kind = rope.get<std::string>(kind_key(rope), "default");
  // Dynamic scaling begins only beyond max_position_embeddings, which no sequence exceeds.
  if (kind == "default" || kind == "dynamic") return rotary;
  if (kind == "yarn") {
    read_yarn(fields, rope, rotary);
    return rotary;
  }
  if (kind == "longrope") {
    rotary.long_rope = read_long_rope(fields, rope);
    return rotary;
  }
  if (kind != "linear" && kind != "llama3") {
    rope.refuse(kind_key(rope),
                "supported are default, linear, dynamic, yarn, longrope and llama3");
  }
  rotary.factor = rope.positive<double>("factor");
  if (kind == "llama3") {
    rotary.bands = {rope.positive<double>("low_freq_factor"),
                    rope.positive<double>("high_freq_factor"),
                    rope.positive<double>("original_max_position_embeddings")};
  }
  return rotary;
}

int64_t read_window(const ConfigFields& fields) {
  return fields.is_null("sliding_window") ? 0 : fields.positive("sliding_window", 4096);
}

ConfigFields fields_for_layer_type(const ConfigFields& fields, const std::string& type) {
  const ConfigFields nest = fields.child("rope_parameters");
  for (const auto& [key, value] : nest.json().items()) {
    if (key != "full_attention" && key != "sliding_attention") {
      nest.refuse(key, "expected settings under full_attention and sliding_attention");
    }
  }
  ConfigFields own = fields.with({{"rope_parameters", nest.json().value(type, nlohmann::json())}});
  if (type == "full_attention") return own;
  return own.with({{"rope_theta", nullptr}, {"rope_scaling", nullptr}});
}

std::vector<int64_t> read_layer_windows(const ConfigFields& fields, int64_t layers, int64_t window,
                                        const std::function<bool(int64_t layer)>& slides) {
  const auto kinds = fields.find<std::vector<std::string>>("layer_types");
  if (kinds && std::ssize(*kinds) != layers) {
    fields.refuse("layer_types", concat("expected one for each of ", layers, " layers"));
  }
  std::vector<int64_t> windows(layers);
  for (int64_t layer = 0; layer < layers; ++layer) {
    const bool has_window = kinds ? (*kinds)[layer] != "full_attention" : slides(layer);
    if (kinds && has_window && ((*kinds)[layer] != "sliding_attention" || window == 0)) {
      fields.refuse("layer_types",
                    "supported are full_attention and, with a window in use, sliding_attention");
    }
    windows[layer] = has_window ? window : 0;
  }
  return windows;
}

ExpertsConfig read_expert_sizes(const ConfigFields& fields, const std::string& count_key,
                                int64_t layers, const ExpertsConfig& defaults) {
  ExpertsConfig experts{.count = fields.positive(count_key, defaults.count),
                        .per_token = fields.positive("num_experts_per_tok", defaults.per_token),
                        .mlp_size = fields.positive("moe_intermediate_size", defaults.mlp_size),
                        .normalized = fields.get("norm_topk_prob", defaults.normalized)};
  if (experts.count * layers > kMaxExperts) {
    fields.refuse(count_key, concat("the limit is ", kMaxExperts, " in all layers together"));
  }
  if (experts.per_token > experts.count) {
    fields.refuse("num_experts_per_tok", concat("there are only ", experts.count, " experts"));
  }
  return experts;
}

ModelConfig with_classic_layers(ModelConfig config, const ConfigFields& fields,
                                const std::string& heads_key) {
  config.heads = config.kv_heads = fields.positive(heads_key, 12);
  if (config.hidden_size % config.heads != 0) {
    fields.refuse(heads_key, concat("that does not divide the width of ", config.hidden_size));
  }
  config.head_size = config.hidden_size / config.heads;
  config.windows.assign(config.layers, 0);
  config.centered_norm = config.qkv_bias = config.attention_out_bias = config.mlp_bias = true;
  return config;
}

}  // namespace ebb
