#include "kernels/advance_rows.h"

#include "core/cuda/runtime.h"
#include "kernels/cuda/advance_rows.h"
#include "kernels/launch.h"

namespace ebb::detail {

void advance_rows(const DecodeState& state, const Sampled& sampled, const Tensor& stop_tokens,
                  int64_t scratch_page) {
  if (!runs_on_gpu(state.tokens)) {
    state.token_history.scatter_(0, state.steps.unsqueeze(0), sampled.tokens.unsqueeze(0));
    state.logprob_history.scatter_(0, state.steps.unsqueeze(0), sampled.logprobs.unsqueeze(0));
    state.steps.add_(1);
    const Tensor ends =
        at::isin(sampled.tokens, stop_tokens) | (state.positions >= state.last_positions);
    state.tokens.copy_(sampled.tokens).masked_fill_(ends, 0);
    state.positions.add_(1).masked_fill_(ends, 0);
    state.last_positions.masked_fill_(ends, 0);
    state.page_table.select(1, 0).masked_fill_(ends, scratch_page);
    return;
  }
  const Tensor tokens = sampled.tokens.contiguous();
  const Tensor logprobs = sampled.logprobs.contiguous();
  cuda::detail::advance_rows(cuda::current_stream(),
                             {.rows = static_cast<int>(tokens.numel()),
                              .sampled = tokens.const_data_ptr<int64_t>(),
                              .logprobs = logprobs.const_data_ptr<float>(),
                              .tokens = state.tokens.data_ptr<int64_t>(),
                              .positions = state.positions.data_ptr<int64_t>(),
                              .last_positions = state.last_positions.data_ptr<int64_t>(),
                              .steps = state.steps.data_ptr<int64_t>(),
                              .page_table = state.page_table.data_ptr<int64_t>(),
                              .table_stride = state.page_table.stride(0),
                              .scratch_page = scratch_page,
                              .stop_tokens = stop_tokens.const_data_ptr<int64_t>(),
                              .stop_count = static_cast<int>(stop_tokens.numel()),
                              .token_history = state.token_history.data_ptr<int64_t>(),
                              .logprob_history = state.logprob_history.data_ptr<float>(),
                              .history_stride = state.token_history.stride(0)});
}

}  // namespace ebb::detail
