// The end of a decode step, a thread to a row.
#include "kernels/cuda/advance_rows.h"
#include "kernels/cuda/common.cuh"

namespace ebb::cuda::detail {
namespace {

constexpr int kThreads = 128;

__global__ void advance_kernel(AdvanceRowsArgs args) {
  const int64_t row = global_thread();
  if (row >= args.rows) return;
  const int64_t token = args.sampled[row];
  const int64_t entry = args.steps[row]++ * args.history_stride + row;
  args.token_history[entry] = token;
  args.logprob_history[entry] = args.logprobs[row];
  bool ends = args.positions[row] >= args.last_positions[row];
  for (int i = 0; i < args.stop_count; ++i) ends |= token == args.stop_tokens[i];
  args.tokens[row] = ends ? 0 : token;
  args.positions[row] = ends ? 0 : args.positions[row] + 1;
  if (!ends) return;
  args.last_positions[row] = 0;
  args.page_table[row * args.table_stride] = args.scratch_page;
}

}  // namespace

void advance_rows(void* stream, const AdvanceRowsArgs& args) {
  advance_kernel<<<divide_up(args.rows, kThreads), kThreads, 0,
                   static_cast<cudaStream_t>(stream)>>>(args);
  require_started("advance_rows");
}

}  // namespace ebb::cuda::detail
