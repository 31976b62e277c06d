// GPT-2: learned positions, LayerNorm, and matrices that are stored transposed.
#include "model/architectures/built_in.h"
#include "model/architectures/config_readers.h"

namespace ebb {
namespace {

ModelConfig read_gpt2(const ConfigFields& fields) {
  fields.only("scale_attn_weights", true);
  fields.only("scale_attn_by_inverse_layer_idx", false);
  const int64_t hidden_size = fields.positive("n_embd", 768);
  return with_classic_layers(
      {.vocab_size = fields.positive("vocab_size", 50257),
       .hidden_size = hidden_size,
       .mlp_size = fields.positive("n_inner", 4 * hidden_size),
       .layers = read_layers(fields, "n_layer", 12),
       .max_positions = fields.positive("n_positions", 1024),
       .activation = read_plain_activation(fields, "activation_function", "gelu_new"),
       .norm_eps = fields.positive<double>("layer_norm_epsilon", 1e-5),
       .tied_embeddings = fields.get("tie_word_embeddings", true)},
      fields, "n_head");
}

Naming gpt2_naming() {
  return {.prefix = "transformer.",
          .blocks = "h.",
          .backbone = {{"tokens", "wte"}, {"positions", "wpe"}, {"final_norm", "ln_f"}},
          .block = {{"attention_norm", "ln_1"},
                    {"attention.qkv", "attn.c_attn"},
                    {"attention.out", "attn.c_proj"},
                    {"mlp_norm", "ln_2"},
                    {"mlp.up", "mlp.c_fc"},
                    {"mlp.down", "mlp.c_proj"}},
          .heads = {{"head", "lm_head"}, {"score", "score"}},
          .transposed_blocks = true};
}

}  // namespace

Architecture detail::architectures::gpt2() {
  return {.class_stem = "GPT2",
          .read_config = read_gpt2,
          .naming = gpt2_naming(),
          .family = Family::kGpt2,
          .block_class = "Block",
          .fused_qkv = true};
}

}  // namespace ebb
