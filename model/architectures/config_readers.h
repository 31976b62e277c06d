// The parts of config.json that several model families read alike.
#pragma once

#include <functional>

#include "model/config.h"
#include "model/config_fields.h"
#include "model/naming.h"

namespace ebb {

/// The number of layers, within Ebb's limit.
int64_t read_layers(const ConfigFields& fields, const std::string& key,
                    std::optional<int64_t> fallback = std::nullopt);

/// An activation function without a gate: GELU or ReLU.
Activation read_plain_activation(const ConfigFields& fields, const std::string& key,
                                 const std::string& fallback);

/// The rotary position embedding, as `transformers` 4 or 5 writes it.
RotaryConfig read_rotary(const ConfigFields& fields);

/// The value of `sliding_window`, or 0 if it is null.
int64_t read_window(const ConfigFields& fields);

/// The config as the layers of one of the `layer_types` see it, for `read_rotary`. Transformers 5
/// nests `rope_parameters` by that type. In transformers 4, `rope_theta` and `rope_scaling` belong
/// to "full_attention" alone.
ConfigFields fields_for_layer_type(const ConfigFields& fields, const std::string& type);

/// Each layer's window by `layer_types`: `window` for "sliding_attention", and 0 for
/// "full_attention". Without that key, `slides` says which layers have the window.
std::vector<int64_t> read_layer_windows(const ConfigFields& fields, int64_t layers, int64_t window,
                                        const std::function<bool(int64_t layer)>& slides);

/// The number of routed experts, which is under `count_key`, their size, and how many a token
/// takes.
ExpertsConfig read_expert_sizes(const ConfigFields& fields, const std::string& count_key,
                                int64_t layers, const ExpertsConfig& defaults);

/// What an architecture's config class in `transformers` assumes for keys that are absent.
struct LlamaDefaults {
  int64_t max_positions = 2048;
  std::optional<int64_t> kv_heads;   ///< Unset, it is the number of heads.
  std::optional<int64_t> head_size;  ///< Unset, it is the hidden size over the number of heads.
  double theta = 10000;
  /// The default of `partial_rotary_factor`. Unset, the family rotates whole heads, and any other
  /// value than 1 is refused.
  std::optional<double> rotated_share;
};

/// The rotary position embedding of a family with these defaults.
RotaryConfig read_rotary(const ConfigFields& fields, const LlamaDefaults& defaults);

/// The keys that decoders share with Llama: the sizes, RMSNorm, SwiGLU and rotary positions.
ModelConfig read_llama_shape(const ConfigFields& fields, const LlamaDefaults& defaults);

/// The names in Llama's checkpoints, which most decoders share.
Naming llama_naming();

/// Completes a config with what GPT-2 and BERT share: LayerNorm, biases, and no grouped queries.
ModelConfig with_classic_layers(ModelConfig config, const ConfigFields& fields,
                                const std::string& heads_key);

}  // namespace ebb
