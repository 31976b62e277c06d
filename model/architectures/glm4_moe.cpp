// GLM-4.5 and its successors: Llama's block with partial rotary embeddings, and after the first few
// layers a mixture of experts with a sigmoid router and a shared expert.
#include "model/architectures/built_in.h"
#include "model/architectures/config_readers.h"

namespace ebb {
namespace {

constexpr int64_t kMaxPredictionLayers = 16;
constexpr int64_t kMaxSharedExperts = 1000;

ExpertsConfig::SigmoidRouter read_router(const ConfigFields& fields, const ExpertsConfig& experts) {
  const ExpertsConfig::SigmoidRouter router{fields.positive("n_group", 1),
                                            fields.positive("topk_group", 1),
                                            fields.positive<double>("routed_scaling_factor", 1)};
  const int64_t group_size = experts.count / router.groups;
  if (experts.count % router.groups != 0 || group_size < 2) {
    fields.refuse("n_group",
                  concat("the ", experts.count, " experts must form equal groups of at least 2"));
  }
  if (router.groups_per_token > router.groups ||
      router.groups_per_token * group_size < experts.per_token) {
    fields.refuse("topk_group", concat("expected at most n_group, and enough groups for ",
                                       experts.per_token, " experts"));
  }
  return router;
}

ExpertsConfig read_experts(const ConfigFields& fields, int64_t layers) {
  const char* count_key =
      fields.has("num_local_experts") ? "num_local_experts" : "n_routed_experts";
  ExpertsConfig experts =
      read_expert_sizes(fields, count_key, layers,
                        {.count = 128, .per_token = 8, .mlp_size = 1408, .normalized = true});
  const int64_t shared = fields.positive("n_shared_experts", 1);
  if (shared > kMaxSharedExperts)
    fields.refuse("n_shared_experts", concat("the limit is ", kMaxSharedExperts));
  experts.shared_mlp_size = shared * experts.mlp_size;
  experts.gates_shared_expert = false;
  experts.sigmoid_router = read_router(fields, experts);
  const auto dense_layers = fields.get<int64_t>("first_k_dense_replace", 1);
  for (int64_t layer = 0; layer < layers; ++layer)
    experts.in_layer.push_back(layer >= dense_layers);
  return experts;
}

ModelConfig read_glm4_moe(const ConfigFields& fields) {
  ModelConfig config =
      read_llama_shape(fields, {.max_positions = 131072, .kv_heads = 8, .rotated_share = 0.5});
  config.norm_eps = fields.positive<double>("rms_norm_eps", 1e-5);
  config.qkv_bias = fields.get("attention_bias", false);
  config.query_key_norm = fields.get("use_qk_norm", false);
  config.experts = read_experts(fields, config.layers);
  // The layers for multi-token prediction follow the last block, and transformers runs none of
  // them.
  const char* key = fields.has("num_mtp_layers") ? "num_mtp_layers" : "num_nextn_predict_layers";
  const auto prediction_layers = fields.get<int64_t>(key, 1);
  if (prediction_layers > kMaxPredictionLayers)
    fields.refuse(key, concat("the limit is ", kMaxPredictionLayers));
  for (int64_t i = 0; i < prediction_layers; ++i) {
    config.carried_prefixes.push_back(concat("model.layers.", config.layers + i, "."));
  }
  return config;
}

Naming glm4_moe_naming() {
  Naming names = llama_naming();
  for (const char* projection : {"gate", "up", "down"}) {
    names.block[concat("mlp.shared.", projection)] =
        concat("mlp.shared_experts.", projection, "_proj");
  }
  return names;
}

}  // namespace

Architecture detail::architectures::glm4_moe() {
  return {"Glm4Moe", read_glm4_moe, glm4_moe_naming()};
}

}  // namespace ebb
