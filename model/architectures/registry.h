#pragma once

#include <functional>
#include <memory>

#include "model/config_fields.h"
#include "model/naming.h"

namespace ebb {

class DecoderBlock;
class ModelPart;

/// Builds the block with this index. `name` is the prefix of its layers' names: "layers.3".
using BlockFactory = std::function<std::unique_ptr<DecoderBlock>(ModelPart& part, int64_t layer,
                                                                 const std::string& name)>;

/// Where a built-in block has its norms, around attention and around the MLP alike.
enum class NormPlacement {
  kInput,           ///< x + f(norm(x)), as in Llama.
  kInputAndOutput,  ///< x + norm(f(norm(x))), as in Gemma.
  kOutput,          ///< x + norm(f(x)), as in OLMo.
  kGemma4,          ///< Gemma's places, in a block with the further layers of Gemma 4.
};

/// How a family's checkpoints hold the experts of a block.
enum class ExpertStorage {
  kOneByOne,  ///< Each expert has matrices of its own. Stacked tensors are read too.
  kStacked,   ///< `gate_up_proj` and `down_proj` are [experts, outputs, inputs], the gates first.
  kInterleaved,  ///< They are [experts, inputs, outputs], and gates and up projections alternate.
};

/// All that Ebb knows of one `model_type` of `transformers`: how to read its config, what its block
/// computes, and what its checkpoints call each layer.
struct Architecture {
  /// What the names of a decoder's classes start with in `transformers`: "Qwen2".
  std::string class_stem;
  /// Reads the model's shape, with the defaults of `transformers`. It refuses what is not
  /// supported.
  std::function<ModelConfig(const ConfigFields&)> read_config;
  Naming naming;
  /// Unset, a decoder has the usual block: see PreNormBlock.
  BlockFactory make_block = nullptr;

  Family family = Family::kLlama;            ///< Every registered architecture is a decoder.
  std::string block_class = "DecoderLayer";  ///< It follows the stem in the block's class name.
  bool fused_qkv = false;    ///< Checkpoints hold the queries, keys and values as one matrix.
  bool relu_pooler = false;  ///< An encoder's pooler ends in ReLU, not tanh.
  /// An encoder counts positions from the padding token's id, and skips that token.
  bool positions_follow_padding = false;
  /// Checkpoints hold the MLP's gate and up projections as one matrix, the layer "mlp.gate_up".
  bool fused_gate_up = false;
  NormPlacement norm_placement = NormPlacement::kInput;  ///< It counts without `make_block`.
  /// It follows the stem in the name of the class with a scalar head.
  std::string classifier_class = "ForSequenceClassification";
  /// Maps what names start with in older checkpoints to what they start with in `naming`.
  std::map<std::string, std::string> older_prefixes;
  ExpertStorage expert_storage = ExpertStorage::kOneByOne;
};

/// Makes models whose `config.json` has this `model_type` loadable. Call it before a model is
/// opened.
void register_architecture(const std::string& model_type, Architecture architecture);

/// The backbone's shape, by the config's `model_type`.
ModelConfig read_architecture(const ConfigFields& fields);

/// A config that was written by hand, and so has no `model_type`, gets that of its `family`.
const Architecture& architecture_of(const ModelConfig& config);

}  // namespace ebb
