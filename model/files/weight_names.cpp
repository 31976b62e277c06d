#include "model/files/weight_names.h"

#include <map>

#include "core/error.h"

namespace ebb {
namespace {

/// Ebb's layers, and the checkpoint's that each is made of.
using LayerNames = std::map<std::string, std::vector<std::string>>;

struct Naming {
  std::string prefix;
  std::string blocks;
  LayerNames backbone;
  LayerNames block;
  LayerNames heads;
  bool transposed_blocks = false;
};

const Naming& naming_of(Family family) {
  static const std::map<Family, Naming> kNamings = {
      {Family::kLlama,
       {.prefix = "model.",
        .blocks = "layers.",
        .backbone = {{"tokens", {"embed_tokens"}}, {"final_norm", {"norm"}}},
        .block = {{"attention_norm", {"input_layernorm"}},
                  {"attention.qkv", {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}},
                  {"attention.query_norm", {"self_attn.q_norm"}},
                  {"attention.key_norm", {"self_attn.k_norm"}},
                  {"attention.out", {"self_attn.o_proj"}},
                  {"mlp_norm", {"post_attention_layernorm"}},
                  {"mlp.up", {"mlp.gate_proj", "mlp.up_proj"}},
                  {"mlp.down", {"mlp.down_proj"}}},
        .heads = {{"head", {"lm_head"}}, {"score", {"score"}}}}},
      {Family::kGpt2,
       {.prefix = "transformer.",
        .blocks = "h.",
        .backbone = {{"tokens", {"wte"}}, {"positions", {"wpe"}}, {"final_norm", {"ln_f"}}},
        .block = {{"attention_norm", {"ln_1"}},
                  {"attention.qkv", {"attn.c_attn"}},
                  {"attention.out", {"attn.c_proj"}},
                  {"mlp_norm", {"ln_2"}},
                  {"mlp.up", {"mlp.c_fc"}},
                  {"mlp.down", {"mlp.c_proj"}}},
        .heads = {{"head", {"lm_head"}}, {"score", {"score"}}},
        .transposed_blocks = true}},
      {Family::kDistilBert,
       {.prefix = "distilbert.",
        .blocks = "transformer.layer.",
        .backbone = {{"tokens", {"embeddings.word_embeddings"}},
                     {"positions", {"embeddings.position_embeddings"}},
                     {"embedding_norm", {"embeddings.LayerNorm"}}},
        .block = {{"attention_norm", {"sa_layer_norm"}},
                  {"attention.qkv", {"attention.q_lin", "attention.k_lin", "attention.v_lin"}},
                  {"attention.out", {"attention.out_lin"}},
                  {"mlp_norm", {"output_layer_norm"}},
                  {"mlp.up", {"ffn.lin1"}},
                  {"mlp.down", {"ffn.lin2"}}},
        .heads = {{"pooler", {"pre_classifier"}}, {"score", {"classifier"}}}}}};
  return kNamings.at(family);
}

/// The rows of each part of a merged layer: queries, keys and values, or equal parts.
int64_t rows_of_part(const ModelConfig& config, int64_t rows, size_t part, size_t parts) {
  if (parts == 3) return config.head_size * (part == 0 ? config.heads : config.kv_heads);
  return rows / static_cast<int64_t>(parts);
}

void add_parts(const Parameter& parameter, const ModelConfig& config,
               std::vector<StoredTensor>& out) {
  const Naming& naming = naming_of(config.family);
  const size_t last_dot = parameter.name.rfind('.');
  std::string layer = parameter.name.substr(0, last_dot);
  const std::string_view kBlocks = "layers.";
  const bool in_block = layer.starts_with(kBlocks);
  std::string prefix = naming.heads.contains(layer) ? "" : naming.prefix;
  if (in_block) {
    const size_t after_index = layer.find('.', kBlocks.size()) + 1;
    prefix += naming.blocks + layer.substr(kBlocks.size(), after_index - kBlocks.size());
    layer.erase(0, after_index);
  }
  const auto& parts = (in_block         ? naming.block
                       : prefix.empty() ? naming.heads
                                        : naming.backbone)
                          .at(layer);
  int64_t row = 0;
  for (size_t part = 0; part < parts.size(); ++part) {
    const int64_t rows = rows_of_part(config, parameter.weight.size(0), part, parts.size());
    out.push_back({.name = concat(prefix, parts[part], parameter.name.substr(last_dot)),
                   .parameter = &parameter,
                   .rows = {row, row + rows},
                   .transposed = in_block && naming.transposed_blocks});
    row += rows;
  }
}

}  // namespace

Tensor StoredTensor::view() const {
  const Tensor part = parameter->weight.slice(0, rows.begin, rows.end);
  return transposed ? part.t() : part;
}

std::vector<StoredTensor> stored_tensors(const Model& model) {
  std::vector<StoredTensor> tensors;
  for (const Parameter& parameter : model.parameters()) {
    if (!parameter.traits.derived) add_parts(parameter, model.config(), tensors);
  }
  return tensors;
}

std::string backbone_prefix(Family family) { return naming_of(family).prefix; }

bool is_stored_buffer(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
         name.ends_with("rotary_emb.inv_freq") || name.ends_with("embeddings.position_ids");
}

}  // namespace ebb
