#pragma once

#include "model/layers/decoder_block.h"

namespace ebb::detail {

std::unique_ptr<DecoderBlock> make_gemma4_block(ModelPart& part, int64_t layer,
                                                const std::string& name);

}  // namespace ebb::detail
