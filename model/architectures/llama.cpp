// Llama, whose config keys and checkpoint names most later decoders have kept.
#include "model/architectures/built_in.h"
#include "model/architectures/config_readers.h"

namespace ebb {
namespace {

ModelConfig read_llama(const ConfigFields& fields) {
  ModelConfig config = read_llama_shape(fields, {.max_positions = 2048});
  config.qkv_bias = config.attention_out_bias = fields.get("attention_bias", false);
  config.mlp_bias = fields.get("mlp_bias", false);
  return config;
}

}  // namespace

ModelConfig read_llama_shape(const ConfigFields& fields, const LlamaDefaults& defaults) {
  fields.only<std::string>("hidden_act", "silu");
  ModelConfig config{
      .vocab_size = fields.positive("vocab_size"),
      .hidden_size = fields.positive("hidden_size"),
      .mlp_size = fields.positive("intermediate_size"),
      .layers = read_layers(fields, "num_hidden_layers"),
      .heads = fields.positive("num_attention_heads"),
      .max_positions = fields.positive("max_position_embeddings", defaults.max_positions),
      .rotary = read_rotary(fields, defaults),
      .norm_eps = fields.positive<double>("rms_norm_eps", 1e-6),
      .tied_embeddings = fields.get("tie_word_embeddings", false)};
  const auto kv_heads = fields.is_null("num_key_value_heads") ? std::nullopt : defaults.kv_heads;
  config.kv_heads = fields.positive("num_key_value_heads", kv_heads.value_or(config.heads));
  if (config.heads % config.kv_heads != 0) {
    fields.refuse("num_attention_heads", concat(config.kv_heads, " KV heads do not divide that"));
  }
  config.head_size =
      fields.positive("head_dim", defaults.head_size.value_or(config.hidden_size / config.heads));
  if (config.head_size == 0 || config.head_size % 2 != 0) {
    fields.refuse(fields.has("head_dim") ? "head_dim" : "hidden_size",
                  "rotary heads need an even size");
  }
  if (const auto& yarn = config.rotary->yarn) {
    // Qwen's advice for long contexts adds YaRN to a config, and leaves its length as it is.
    const double stretched = std::min(yarn->original_positions * config.rotary->factor, 2e9);
    config.max_positions = std::max(config.max_positions, static_cast<int64_t>(stretched));
  }
  config.windows.assign(config.layers, 0);
  return config;
}

Naming llama_naming() {
  return {.prefix = "model.",
          .blocks = "layers.",
          .backbone = {{"tokens", "embed_tokens"}, {"final_norm", "norm"}},
          .block = {{"attention_norm", "input_layernorm"},
                    {"attention.query", "self_attn.q_proj"},
                    {"attention.key", "self_attn.k_proj"},
                    {"attention.value", "self_attn.v_proj"},
                    {"attention.query_norm", "self_attn.q_norm"},
                    {"attention.key_norm", "self_attn.k_norm"},
                    {"attention.out", "self_attn.o_proj"},
                    {"mlp_norm", "post_attention_layernorm"},
                    {"mlp.gate", "mlp.gate_proj"},
                    {"mlp.up", "mlp.up_proj"},
                    {"mlp.down", "mlp.down_proj"},
                    {"mlp.router", "mlp.gate"},
                    {"mlp.shared.gate", "mlp.shared_expert.gate_proj"},
                    {"mlp.shared.up", "mlp.shared_expert.up_proj"},
                    {"mlp.shared.down", "mlp.shared_expert.down_proj"},
                    {"mlp.shared_gate", "mlp.shared_expert_gate"}},
          .heads = {{"head", "lm_head"}, {"score", "score"}}};
}

Architecture detail::architectures::llama() { return {"Llama", read_llama, llama_naming()}; }

}  // namespace ebb
