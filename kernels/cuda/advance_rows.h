#pragma once

#include <cstdint>

namespace ebb::cuda::detail {

/// kernels/advance_rows.h says what these are.
struct AdvanceRowsArgs {
  int rows;
  const int64_t* sampled;
  const float* logprobs;
  int64_t *tokens, *positions, *last_positions, *steps;
  int64_t* page_table;
  int64_t table_stride;
  int64_t scratch_page;
  const int64_t* stop_tokens;
  int stop_count;
  int64_t* token_history;
  float* logprob_history;
  int64_t history_stride;
};
void advance_rows(void* stream, const AdvanceRowsArgs& args);

}  // namespace ebb::cuda::detail
