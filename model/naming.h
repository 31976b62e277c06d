#pragma once

#include <map>
#include <string>

#include "model/config.h"

namespace ebb {

/// What a family's checkpoints call Ebb's layers.
struct Naming {
  using Names = std::map<std::string, std::string>;

  /// The names of a built-in family. `architecture_of` serves registered ones too.
  static const Naming& of(Family family);

  /// "model.layers.0.self_attn.q_proj" for "layers.0.attention.query".
  std::string name_of(const std::string& layer) const;

  std::string prefix;  ///< Of the backbone's names. Checkpoints of the bare backbone leave it out.
  std::string blocks;  ///< What stands between the prefix and a block's number.
  Names backbone;      ///< The layers outside the blocks.
  Names block;         ///< The layers of one block.
  Names heads;         ///< These names have no prefix.
  bool transposed_blocks = false;       ///< A block's matrices are stored as [inputs, outputs].
  std::string experts = "mlp.experts";  ///< The module of a block that holds its experts.
};

/// Ebb's layers for modules named as for `peft`, such as "q_proj". No names stand for every linear
/// layer of a block, or in a model with experts for those of attention. "experts.gate_up_proj" and
/// "experts.down_proj" name the experts. A name that is no such layer is an InputError.
std::vector<std::string> lora_targets(const ModelConfig& config,
                                      const std::vector<std::string>& modules);

namespace detail {

/// The LoRA targets that stand for all of a block's experts.
inline constexpr std::string_view kExpertsGateUp = "mlp.experts.gate_up";
inline constexpr std::string_view kExpertsDown = "mlp.experts.down";

/// The name within a block, as `peft` has it, of the module or parameter that a LoRA target adapts.
std::string peft_name(const Naming& naming, std::string_view target);

}  // namespace detail

/// Whether `name` is a tensor that some checkpoints carry and no model reads.
bool is_unused_tensor(const std::string& name);

}  // namespace ebb
