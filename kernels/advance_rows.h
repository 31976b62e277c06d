#pragma once

#include "kernels/sampler.h"

namespace ebb::detail {

/// The rows of a decode step, between two steps. All the tensors are int64 but `logprob_history`.
struct DecodeState {
  Tensor tokens;  ///< The next inputs. These four have one entry for each row.
  Tensor positions;
  Tensor last_positions;
  Tensor steps;  ///< How many entries the row has in the histories.
  Tensor page_table;
  Tensor token_history;  ///< These two are [steps, rows], and may have further columns.
  Tensor logprob_history;
};

/// Records what the rows have sampled, and makes it their next input. A row that has sampled a stop
/// token, or was at its last position, is parked at position 0 of `scratch_page`. There it reads no
/// keys, and overwrites none.
void advance_rows(const DecodeState& state, const Sampled& sampled, const Tensor& stop_tokens,
                  int64_t scratch_page);

}  // namespace ebb::detail
