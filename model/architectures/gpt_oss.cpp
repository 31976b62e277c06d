// gpt-oss: attention with sinks, a sliding window in every other layer, and a mixture of experts
// with biases and a clamped SwiGLU.
#include "model/architectures/built_in.h"
#include "model/architectures/config_readers.h"

namespace ebb {
namespace {

ModelConfig read_gpt_oss(const ConfigFields& stated) {
  ConfigFields fields = stated.with_defaults({{"vocab_size", 201088},
                                              {"hidden_size", 2880},
                                              {"intermediate_size", 2880},
                                              {"num_hidden_layers", 36},
                                              {"num_attention_heads", 64},
                                              {"rms_norm_eps", 1e-5},
                                              {"sliding_window", 128}});
  if (!fields.has("rope_parameters") && !fields.has("rope_scaling")) {
    fields = fields.with({{"rope_parameters",
                           {{"rope_type", "yarn"},
                            {"factor", 32},
                            {"truncate", false},
                            {"original_max_position_embeddings", 4096}}}});
  }
  fields.only("swiglu_limit", 7.0);
  ModelConfig config = read_llama_shape(
      fields, {.max_positions = 131072, .kv_heads = 8, .head_size = 64, .theta = 150000});
  config.windows = read_layer_windows(fields, config.layers, read_window(fields),
                                      [](int64_t layer) { return layer % 2 == 0; });
  config.activation = Activation::kClampedSwiGlu;
  config.qkv_bias = config.attention_out_bias = fields.get("attention_bias", true);
  config.attention_sinks = true;
  config.experts =
      read_expert_sizes(fields.with({{"moe_intermediate_size", nullptr}}),
                        fields.has("num_experts") ? "num_experts" : "num_local_experts",
                        config.layers, {.count = 128, .per_token = 4, .mlp_size = config.mlp_size});
  config.experts->normalized = config.experts->biases = true;
  config.experts->in_layer.assign(config.layers, true);
  return config;
}

}  // namespace

Architecture detail::architectures::gpt_oss() {
  Naming names = llama_naming();
  names.block["attention_sinks"] = "self_attn.sinks";
  names.block["mlp.router"] = "mlp.router";
  return {.class_stem = "GptOss",
          .read_config = read_gpt_oss,
          .naming = names,
          .expert_storage = ExpertStorage::kInterleaved};
}

}  // namespace ebb
