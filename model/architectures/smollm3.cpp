// SmolLM3: Llama in which some layers, by default every fourth, have no rotary positions (NoPE).
#include "model/architectures/built_in.h"
#include "model/architectures/config_readers.h"

namespace ebb {
namespace {

/// Despite its name, `no_rope_layers` has a 1 for each layer that does use rotary positions.
std::vector<bool> read_layers_without_rotary(const ConfigFields& fields, int64_t layers) {
  const auto uses_rotary = fields.find<std::vector<int64_t>>("no_rope_layers");
  if (uses_rotary && std::ssize(*uses_rotary) < layers) {
    fields.refuse("no_rope_layers", concat("expected one for each of ", layers, " layers"));
  }
  std::vector<bool> skips(layers);
  for (int64_t layer = 0; layer < layers; ++layer) {
    skips[layer] = uses_rotary ? (*uses_rotary)[layer] == 0
                               : (layer + 1) % fields.positive("no_rope_layer_interval", 4) == 0;
  }
  return skips;
}

ModelConfig read_smollm3(const ConfigFields& fields) {
  ModelConfig config =
      read_llama_shape(fields, {.max_positions = 32768, .kv_heads = 4, .theta = 2e6});
  config.tied_embeddings = fields.get("tie_word_embeddings", true);
  config.qkv_bias = config.attention_out_bias = fields.get("attention_bias", false);
  config.mlp_bias = fields.get("mlp_bias", false);
  config.skips_rotary = read_layers_without_rotary(fields, config.layers);
  const bool slides = fields.get("use_sliding_window", false) && fields.has("sliding_window");
  config.windows =
      read_layer_windows(fields, config.layers, slides ? read_window(fields) : 0,
                         [&](int64_t layer) -> bool { return config.skips_rotary[layer]; });
  return config;
}

}  // namespace

Architecture detail::architectures::smollm3() { return {"SmolLM3", read_smollm3, llama_naming()}; }

}  // namespace ebb
