#pragma once

#include "model/model.h"
#include "model/wrap_options.h"

namespace ebb {

/// Units in the order of their use.
using UnitSequence = std::vector<std::vector<Parameter*>>;

/// Sequences that a pass goes through side by side, such as the blocks and their adapters.
using UnitSequences = std::vector<UnitSequence>;

/// Every parameter but the derived ones is in one unit. The least unit is half a block, with its
/// norm. A class that the model does not have is an InputError.
UnitSequences wrap(Model& model, const WrapOptions& options);

namespace detail {

/// All the parameters, cut for streaming: what precedes the blocks, each block, and what follows
/// them. With tied embeddings, what follows is part of the first.
UnitSequence layers_of(Model& model);

}  // namespace detail
}  // namespace ebb
