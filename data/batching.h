#pragma once

#include <cstdint>
#include <vector>

namespace ebb {

/// Indices into a list of sequences.
using Indices = std::vector<int64_t>;

/// 0 to count - 1.
Indices all_indices(int64_t count);

/// Cuts `items` in order into as few batches of at most `max_tokens` as that allows, and evens them
/// out. A sequence longer than that is a batch of its own.
/// `shared[i]`, if given, is the tokens that sequence i saves by following i - 1 in a batch.
std::vector<Indices> cut_by_tokens(const Indices& items, const std::vector<int64_t>& lengths,
                                   int64_t max_tokens, const std::vector<int64_t>& shared = {});

/// Deals `items` into `parts` lists with nearly equal token counts. Some may be empty.
std::vector<Indices> balance_by_tokens(const Indices& items, const std::vector<int64_t>& lengths,
                                       int parts);

}  // namespace ebb
