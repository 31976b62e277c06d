#pragma once

#include "model/architectures/registry.h"
#include "model/layers/decoder_block.h"

namespace ebb::detail {

/// The block of a family that brings none of its own. The norms of the outputs, where it has them,
/// are the layers "attention_output_norm" and "mlp_output_norm".
std::unique_ptr<DecoderBlock> make_built_in_block(NormPlacement placement, ModelPart& part,
                                                  int64_t layer, const std::string& name);

}  // namespace ebb::detail
