// Phi-3, Phi-3.5 and Phi-4: Llama's block with partial rotary embeddings. Their checkpoints fuse
// the query, key and value projections into one matrix, and the gate and up projections into
// another.
#include "model/architectures/built_in.h"
#include "model/architectures/config_readers.h"

namespace ebb {
namespace {

/// Early Phi-3 configs call LongRoPE "su" or "yarn".
ConfigFields with_current_rope_type(ConfigFields fields) {
  for (const char* nest : {"rope_scaling", "rope_parameters"}) {
    if (!fields.has(nest)) continue;
    const ConfigFields rope = fields.child(nest);
    nlohmann::json renamed = rope.json();
    for (const char* key : {"type", "rope_type"}) {
      const auto kind = rope.get<std::string>(key, "");
      if (kind == "su" || kind == "yarn") renamed[key] = "longrope";
    }
    fields = fields.with({{nest, renamed}});
  }
  return fields;
}

ModelConfig read_phi3(const ConfigFields& stated) {
  const ConfigFields fields =
      with_current_rope_type(stated).with_defaults({{"max_position_embeddings", 4096},
                                                    {"original_max_position_embeddings", 4096},
                                                    {"rms_norm_eps", 1e-5},
                                                    {"sliding_window", nullptr}});
  ModelConfig config = read_llama_shape(fields, {.rotated_share = 1.0});
  config.windows.assign(config.layers, read_window(fields));
  return config;
}

Naming phi3_naming() {
  Naming names = llama_naming();
  for (const char* layer :
       {"attention.query", "attention.key", "attention.value", "mlp.gate", "mlp.up"}) {
    names.block.erase(layer);
  }
  names.block["attention.qkv"] = "self_attn.qkv_proj";
  names.block["mlp.gate_up"] = "mlp.gate_up_proj";
  return names;
}

}  // namespace

Architecture detail::architectures::phi3() {
  return {.class_stem = "Phi3",
          .read_config = read_phi3,
          .naming = phi3_naming(),
          .fused_qkv = true,
          .fused_gate_up = true};
}

}  // namespace ebb
