#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/tokenizer/tokenizer.h"
#include "model/numerics.h"

namespace ebb {

/// The kind of backbone. Every decoder but GPT-2 is of the Llama family.
enum class Family { kGpt2, kLlama, kDistilBert, kBert, kRoberta };

enum class Activation { kSwiGlu, kGelu, kGeluTanh, kRelu, kGeGlu, kClampedSwiGlu };

struct RotaryConfig {
  double theta = 10000;
  double factor =
      1;  ///< Stretches wavelengths: all of them, or with `bands` or `yarn` the long ones.

  /// Llama 3 blends from no stretch to all of it between two wavelengths.
  struct Bands {
    double low_frequency_factor;
    double high_frequency_factor;
    double original_positions;
  };
  std::optional<Bands> bands;

  /// YaRN blends by the index of the frequency, and scales the attention logits.
  struct Yarn {
    double original_positions;
    double beta_fast = 32;  ///< Frequencies with more turns than this in the original context stay.
    double beta_slow = 1;   ///< Those with fewer turns than this are stretched by the whole factor.
    bool truncate = true;   ///< The blend starts and ends at whole indices.
    double attention_factor = 1;  ///< Multiplies both the queries and the keys.
  };
  std::optional<Yarn> yarn;

  /// LongRoPE stretches each wavelength by a factor of its own. It has one list of factors for
  /// sequences within the original context length, and another for longer ones.
  struct LongRope {
    std::vector<double> short_factors;
    std::vector<double> long_factors;
    int64_t original_positions = 0;
    double attention_factor = 1;    ///< Multiplies both the queries and the keys.
    bool uses_long_factors = true;  ///< The list that every sequence takes.
  };
  std::optional<LongRope> long_rope;

  /// The share of each head's columns that is rotated. They are the first ones.
  double rotated_share = 1;
  /// Proportional RoPE keeps this share of the frequencies, the highest, and sets the others to 0.
  double kept_frequency_share = 1;
};

/// A mixture of experts, in place of the MLP of some layers.
struct ExpertsConfig {
  int64_t count = 0;
  int64_t per_token = 0;
  int64_t mlp_size = 0;
  int64_t shared_mlp_size = 0;  ///< The size of an expert that every token passes. 0 is none.
  bool normalized = false;      ///< The chosen experts' weights are scaled to sum to 1.
  std::vector<bool> in_layer;

  /// DeepSeek-V3's router. An expert's score is a sigmoid, and a stored bias, which is never
  /// trained, is added to it for the choice of experts alone.
  struct SigmoidRouter {
    int64_t groups = 1;            ///< The experts form this many groups of equal size.
    int64_t groups_per_token = 1;  ///< A token chooses its experts within its best groups.
    double scale = 1;              ///< Multiplies the chosen experts' weights.
  };
  std::optional<SigmoidRouter> sigmoid_router;  ///< Without it, the scores are a softmax.
  bool gates_shared_expert = true;              ///< A sigmoid gate scales the shared expert.

  bool biases = false;  ///< The router and each expert's projections have biases.

  bool learned_scales = false;  ///< Each expert has a learned factor for its output.
  bool beside_mlp = false;      ///< A layer with experts keeps its MLP too.
};

/// Gated DeltaNet, in place of the attention of some layers.
struct DeltaNetConfig {
  int64_t key_heads = 0;
  int64_t value_heads = 0;  ///< Each key head serves an equal share of them.
  int64_t key_size = 0;
  int64_t value_size = 0;
  int64_t convolution_size = 0;
  std::vector<bool> in_layer;
};

/// Low-rank adapters. With them, all else is frozen but a scalar head.
struct LoraConfig {
  int64_t rank = 0;
  double alpha = 0;
  std::vector<std::string> targets;  ///< A block's layers, such as "attention.query".

  double scale() const { return alpha / static_cast<double>(rank); }
};

/// The shape of a transformer.
struct ModelConfig {
  Family family = Family::kLlama;
  std::string class_stem;  ///< What a decoder's classes start with in `transformers`: "Qwen2".
  int64_t vocab_size = 0;
  int64_t hidden_size = 0;
  int64_t mlp_size = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  int64_t max_positions = 0;
  std::vector<int64_t> windows;  ///< Each layer's sliding window, or 0.

  std::optional<RotaryConfig> rotary;  ///< Without it, positions have learned embeddings.
  Activation activation = Activation::kSwiGlu;
  bool centered_norm = false;  ///< The norms are LayerNorm, not RMSNorm.
  double norm_eps = 1e-6;
  bool query_key_norm = false;
  bool qkv_bias = false;
  bool attention_out_bias = false;
  bool mlp_bias = false;
  bool tied_embeddings = false;
  double init_deviation = 0.02;  ///< The standard deviation of random weights.
  int64_t token_types = 0;       ///< BERT's segment embeddings. Every token gets the first.
  std::optional<ExpertsConfig> experts;
  std::optional<LoraConfig> lora;

  bool is_classifier = false;       ///< The files hold a scalar head, not a language head.
  std::vector<std::string> labels;  ///< A classifier's outputs.
  std::optional<TokenId> pad_token;
  Tokens stop_tokens;
  std::string model_type;  ///< As in `config.json`. It selects the Architecture.

  /// Whether each layer goes without rotary positions (NoPE). If it is empty, none does.
  std::vector<bool> skips_rotary;
  /// If it is set, the layers that have a sliding window take it in place of `rotary`.
  std::optional<RotaryConfig> sliding_rotary;
  bool unit_offset_norm = false;  ///< Every RMSNorm multiplies by 1 + weight.
  double embedding_scale = 1;     ///< Multiplies the token embeddings, but not a tied head.
  double query_scale = 1;         ///< Multiplies attention's usual scale of 1 / sqrt(head_size).
  /// Tensors whose names start with one of these, such as a vision tower's, are no part of the
  /// model. An export copies them from the folder that the model was read from.
  std::vector<std::string> carried_prefixes;
  /// With `query_key_norm`: one norm spans all the query heads, and another all the key heads.
  bool norm_spans_heads = false;
  /// Each query head's rows are followed by those of a gate, whose sigmoid multiplies its output.
  bool gates_attention = false;
  /// Each query head has a learned logit, its sink, which takes part in the softmax and has no
  /// value.
  bool attention_sinks = false;
  std::optional<DeltaNetConfig> delta_net;

  struct Heads {
    int64_t kv_heads = 0;
    int64_t head_size = 0;
  };
  /// If it is set, the layers that have a sliding window take it in place of `kv_heads` and
  /// `head_size`. Their logits have the same scale as those of the other layers.
  std::optional<Heads> sliding_heads;
  /// In the layers without a window, one projection gives both the keys and the values.
  bool keys_are_values = false;
  /// This many layers at the end project no keys and values. Each takes those of the last layer
  /// before them that has the same window.
  int64_t shared_kv_layers = 0;
  bool doubles_shared_kv_mlp = false;  ///< The MLPs of those layers have twice the `mlp_size`.
  /// The width of the per-layer embeddings, from which each block gets a further input. 0 is none.
  int64_t layer_input_size = 0;
  double logit_cap = 0;  ///< Each logit of the language head becomes cap * tanh(logit / cap).
  Numerics numerics;     ///< The job chooses these. No config.json states them.

  bool is_decoder() const { return family == Family::kGpt2 || family == Family::kLlama; }
  bool has_gated_mlp() const {
    return activation == Activation::kSwiGlu || activation == Activation::kGeGlu ||
           activation == Activation::kClampedSwiGlu;
  }
  bool has_experts_in(int64_t layer) const { return experts && experts->in_layer[layer]; }
  bool has_delta_net_in(int64_t layer) const { return delta_net && delta_net->in_layer[layer]; }
  bool shares_kv_in(int64_t layer) const { return layer >= layers - shared_kv_layers; }
  Heads heads_of(bool sliding) const {
    return sliding && sliding_heads ? *sliding_heads : Heads{kv_heads, head_size};
  }
};

}  // namespace ebb
