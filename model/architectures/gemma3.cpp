// Gemma 3: a norm before and after each half of a block, GeGLU, and sliding layers that have rotary
// positions of their own.
#include <cmath>

#include "model/architectures/built_in.h"
#include "model/architectures/config_readers.h"

namespace ebb {
namespace {

ModelConfig read_gemma3_text(const ConfigFields& stated) {
  // Published configs leave out what equals these defaults.
  const ConfigFields fields = stated.with_defaults({{"vocab_size", 262208},
                                                    {"hidden_size", 2304},
                                                    {"intermediate_size", 9216},
                                                    {"num_hidden_layers", 26},
                                                    {"num_attention_heads", 8},
                                                    {"tie_word_embeddings", true}});
  fields.only<std::string>("hidden_activation", "gelu_pytorch_tanh");
  fields.only("use_bidirectional_attention", false);
  for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping"}) {
    if (fields.has(key)) fields.refuse(key, "only null is supported");
  }
  // Some configs still have a hidden_act, which transformers does not read for this family.
  ModelConfig config = read_llama_shape(
      fields_for_layer_type(fields, "full_attention").with({{"hidden_act", nullptr}}),
      {.max_positions = 131072, .kv_heads = 4, .head_size = 256, .theta = 1e6});
  config.sliding_rotary =
      read_rotary(fields_for_layer_type(fields, "sliding_attention"),
                  {.theta = fields.positive<double>("rope_local_base_freq", 10000)});
  config.windows =
      read_layer_windows(fields, config.layers, read_window(fields), [&](int64_t layer) {
        return (layer + 1) % fields.positive("sliding_window_pattern", 6) != 0;
      });
  config.activation = Activation::kGeGlu;
  config.query_key_norm = config.unit_offset_norm = true;
  config.qkv_bias = config.attention_out_bias = fields.get("attention_bias", false);
  config.embedding_scale = std::sqrt(config.hidden_size);
  config.query_scale = std::sqrt(static_cast<double>(config.head_size) /
                                 fields.positive<double>("query_pre_attn_scalar", 256));
  return config;
}

/// The models from 4B on wrap the text model together with a vision tower, which Ebb does not run.
ModelConfig read_gemma3_with_vision(const ConfigFields& fields) {
  const ConfigFields text = fields.child("text_config");
  ModelConfig config = read_gemma3_text(text);
  config.tied_embeddings = fields.get("tie_word_embeddings", true);
  config.pad_token = text.with_defaults({{"pad_token_id", 0}}).find<TokenId>("pad_token_id");
  config.carried_prefixes = {"model.vision_tower.", "model.multi_modal_projector."};
  return config;
}

}  // namespace

Naming detail::architectures::sandwich_norm_naming() {
  Naming names = llama_naming();
  names.block["attention_output_norm"] = "post_attention_layernorm";
  names.block["mlp_norm"] = "pre_feedforward_layernorm";
  names.block["mlp_output_norm"] = "post_feedforward_layernorm";
  return names;
}

Architecture detail::architectures::gemma3_text() {
  return {.class_stem = "Gemma3",
          .read_config = read_gemma3_text,
          .naming = sandwich_norm_naming(),
          .norm_placement = NormPlacement::kInputAndOutput,
          .classifier_class = "TextForSequenceClassification"};
}

Architecture detail::architectures::gemma3() {
  Naming names = sandwich_norm_naming();
  names.prefix = "model.language_model.";
  return {.class_stem = "Gemma3",
          .read_config = read_gemma3_with_vision,
          .naming = names,
          .norm_placement = NormPlacement::kInputAndOutput,
          .older_prefixes = {{"language_model.model.", names.prefix},
                             {"language_model.lm_head.", "lm_head."},
                             {"vision_tower.", "model.vision_tower."},
                             {"multi_modal_projector.", "model.multi_modal_projector."}}};
}

}  // namespace ebb
