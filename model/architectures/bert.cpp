// BERT, DistilBERT and RoBERTa: the encoders that serve as reward models.
#include "model/architectures/built_in.h"
#include "model/architectures/config_readers.h"

namespace ebb {
namespace {

ModelConfig read_distilbert(const ConfigFields& fields) {
  return with_classic_layers({.vocab_size = fields.positive("vocab_size", 30522),
                              .hidden_size = fields.positive("dim", 768),
                              .mlp_size = fields.positive("hidden_dim", 3072),
                              .layers = read_layers(fields, "n_layers", 6),
                              .max_positions = fields.positive("max_position_embeddings", 512),
                              .activation = read_plain_activation(fields, "activation", "gelu"),
                              .norm_eps = 1e-12},
                             fields, "n_heads");
}

ModelConfig read_bert(const ConfigFields& fields) {
  fields.only<std::string>("position_embedding_type", "absolute");
  fields.only("is_decoder", false);
  return with_classic_layers({.vocab_size = fields.positive("vocab_size"),
                              .hidden_size = fields.positive("hidden_size", 768),
                              .mlp_size = fields.positive("intermediate_size", 3072),
                              .layers = read_layers(fields, "num_hidden_layers", 12),
                              .max_positions = fields.positive("max_position_embeddings", 512),
                              .activation = read_plain_activation(fields, "hidden_act", "gelu"),
                              .norm_eps = fields.positive<double>("layer_norm_eps", 1e-12),
                              .token_types = fields.positive("type_vocab_size", 2)},
                             fields, "num_attention_heads");
}

ModelConfig read_roberta(const ConfigFields& fields) {
  ModelConfig config = read_bert(fields);
  config.pad_token = fields.get<TokenId>("pad_token_id", 1);
  config.max_positions -= int64_t{*config.pad_token} + 1;
  if (*config.pad_token < 0 || config.max_positions < 1) {
    fields.refuse("pad_token_id", "positions count from there, and none is left");
  }
  return config;
}

Naming bert_naming(const std::string& prefix, const Naming::Names& heads) {
  return {.prefix = prefix,
          .blocks = "encoder.layer.",
          .backbone = {{"tokens", "embeddings.word_embeddings"},
                       {"positions", "embeddings.position_embeddings"},
                       {"types", "embeddings.token_type_embeddings"},
                       {"embedding_norm", "embeddings.LayerNorm"}},
          .block = {{"attention_norm", "attention.output.LayerNorm"},
                    {"attention.query", "attention.self.query"},
                    {"attention.key", "attention.self.key"},
                    {"attention.value", "attention.self.value"},
                    {"attention.out", "attention.output.dense"},
                    {"mlp_norm", "output.LayerNorm"},
                    {"mlp.up", "intermediate.dense"},
                    {"mlp.down", "output.dense"}},
          .heads = heads};
}

Naming distilbert_naming() {
  return {.prefix = "distilbert.",
          .blocks = "transformer.layer.",
          .backbone = {{"tokens", "embeddings.word_embeddings"},
                       {"positions", "embeddings.position_embeddings"},
                       {"embedding_norm", "embeddings.LayerNorm"}},
          .block = {{"attention_norm", "sa_layer_norm"},
                    {"attention.query", "attention.q_lin"},
                    {"attention.key", "attention.k_lin"},
                    {"attention.value", "attention.v_lin"},
                    {"attention.out", "attention.out_lin"},
                    {"mlp_norm", "output_layer_norm"},
                    {"mlp.up", "ffn.lin1"},
                    {"mlp.down", "ffn.lin2"}},
          .heads = {{"pooler", "pre_classifier"}, {"score", "classifier"}}};
}

}  // namespace

Architecture detail::architectures::bert() {
  return {
      .read_config = read_bert,
      .naming = bert_naming("bert.", {{"pooler", "bert.pooler.dense"}, {"score", "classifier"}}),
      .family = Family::kBert};
}

Architecture detail::architectures::distilbert() {
  return {.read_config = read_distilbert,
          .naming = distilbert_naming(),
          .family = Family::kDistilBert,
          .relu_pooler = true};
}

Architecture detail::architectures::roberta() {
  return {.read_config = read_roberta,
          .naming = bert_naming("roberta.",
                                {{"pooler", "classifier.dense"}, {"score", "classifier.out_proj"}}),
          .family = Family::kRoberta,
          .positions_follow_padding = true};
}

}  // namespace ebb
