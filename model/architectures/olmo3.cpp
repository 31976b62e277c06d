// OLMo 3: norms on the outputs of attention and the MLP, query and key norms that span all heads,
// and sliding layers whose rotary positions are not scaled.
#include "model/architectures/built_in.h"
#include "model/architectures/config_readers.h"

namespace ebb {
namespace {

constexpr double kTheta = 500000;

ModelConfig read_olmo3(const ConfigFields& fields) {
  // Transformers 4 gives the sliding layers this base too, and transformers 5 gives them the
  // default.
  if (fields.get("rope_theta", kTheta) != kTheta && !fields.has("rope_parameters")) {
    fields.refuse("rope_theta", "state the base of each of the layer_types in rope_parameters");
  }
  ModelConfig config =
      read_llama_shape(fields_for_layer_type(fields, "full_attention"), {.theta = kTheta});
  config.sliding_rotary =
      read_rotary(fields_for_layer_type(fields, "sliding_attention"), {.theta = kTheta});
  config.windows = read_layer_windows(fields, config.layers, read_window(fields),
                                      [](int64_t layer) { return (layer + 1) % 4 != 0; });
  config.norm_eps = fields.positive<double>("rms_norm_eps", 1e-5);
  config.query_key_norm = config.norm_spans_heads = true;
  config.qkv_bias = config.attention_out_bias = fields.get("attention_bias", false);
  return config;
}

Naming olmo3_naming() {
  Naming names = llama_naming();
  names.block.erase("attention_norm");
  names.block.erase("mlp_norm");
  names.block["attention_output_norm"] = "post_attention_layernorm";
  names.block["mlp_output_norm"] = "post_feedforward_layernorm";
  return names;
}

}  // namespace

Architecture detail::architectures::olmo3() {
  return {.class_stem = "Olmo3",
          .read_config = read_olmo3,
          .naming = olmo3_naming(),
          .norm_placement = NormPlacement::kOutput};
}

}  // namespace ebb
