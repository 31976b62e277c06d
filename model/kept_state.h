// A block's input, as it is kept for activation checkpointing.
#pragma once

#include "model/autograd.h"
#include "model/layers/decoder_block.h"

namespace ebb::detail {

/// The state's tensors, detached. If it has a remainder, its three parts are kept as their sum in
/// fp32, which is smaller.
Tensors compacted(const HiddenState& state);

/// New tensors for `HiddenState::of_tensors`, on which a block gives the same results.
Tensors expanded(const Tensors& kept, at::ScalarType dtype);

}  // namespace ebb::detail
