// The twin of the .cu files in a build without CUDA, where no tensor is ever on a GPU.
#include "core/cuda/runtime.h"
#include "core/error.h"
#include "kernels/cuda/advance_rows.h"
#include "kernels/cuda/clamped_swiglu.h"
#include "kernels/cuda/delta_net.h"
#include "kernels/cuda/exact_sum.h"
#include "kernels/cuda/fp8.h"
#include "kernels/cuda/geglu.h"
#include "kernels/cuda/invariant_attention.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/matmul.h"
#include "kernels/cuda/optimizer.h"
#include "kernels/cuda/packed_attention.h"
#include "kernels/cuda/routing.h"

namespace ebb::cuda {
namespace {

[[noreturn]] void absent() { throw Error(absence_reason()); }

}  // namespace

void adamw(Launch, const AdamWArgs&) { absent(); }
void add_norm(Launch, NormShape, const AddNormArgs&) { absent(); }
void normalize_heads(Launch, const HeadNormArgs&, void*) { absent(); }
void normalize_heads_backward(Launch, const HeadNormArgs&, const void*, void*, float*, int) {
  absent();
}
void join_grads(Launch, const JoinGradsArgs&) { absent(); }
void add_norm_backward(Launch, NormShape, const void*, const void*, const void*, const void*, void*,
                       float*, int) {
  absent();
}
void rotate(Launch, RotaryShape, void*, const float*, float) { absent(); }
void swiglu(Launch, int64_t, int, const void*, void*) { absent(); }
void swiglu_backward(Launch, int64_t, int, const void*, const void*, void*) { absent(); }
void score_tokens(Launch, LogitShape, const void*, const int64_t*, float*, float*, float*) {
  absent();
}
void score_tokens_backward(Launch, LogitShape, void*, const int64_t*, const float*, const float*,
                           const float*, const float*) {
  absent();
}
void sample(Launch, LogitShape, const SampleArgs&) { absent(); }
void paged_attention(Launch, const PagedAttentionArgs&) { absent(); }
void fill_normal(Launch, void*, int64_t, RandomKey, float) { absent(); }

namespace detail {

void clamped_swiglu(Launch, int64_t, int, const void*, void*) { absent(); }
void clamped_swiglu_backward(Launch, int64_t, int, const void*, const void*, void*) { absent(); }
void compact_adamw(Launch, const CompactAdamWArgs&) { absent(); }
void geglu(Launch, int64_t, int, const void*, void*) { absent(); }
void geglu_backward(Launch, int64_t, int, const void*, const void*, void*) { absent(); }
void row_norms(Launch, const void*, int64_t, int, float*) { absent(); }
void packed_attention(void*, const PackedAttentionArgs&) { absent(); }
void packed_attention_query_grads(void*, const PackedAttentionGradArgs&) { absent(); }
void packed_attention_key_grads(void*, const PackedAttentionGradArgs&) { absent(); }
void decode_matmul(void*, const Matmul&, const DecodeMatmulArgs&) { absent(); }
void matmul(void*, const Matmul&, void*) { absent(); }
void matmul_swiglu(void*, const Matmul&, void*, void*) { absent(); }
void matmul_swiglu_backward(void*, const Matmul&, const void*, void*) { absent(); }
void accumulate_grouped(void*, Matrix, Matrix, int, const int32_t*, float*) { absent(); }
void accumulate_fp8(void*, const Matmul&, float*) { absent(); }
void quantize_rows(Launch, int64_t, int, const void*, uint8_t*, float*) { absent(); }
void transpose_to_fp8(Launch, const TransposeArgs&) { absent(); }
void invariant_attention(void*, const InvariantAttentionArgs&) { absent(); }
void reduce_head_tiles(void*, const Matmul&, const HeadArgs&) { absent(); }
void merge_head_tiles(void*, const HeadArgs&, float*, float*, float*) { absent(); }
void score_head_backward(void*, const HeadArgs&, const HeadGradArgs&) { absent(); }
void sample_head(void*, const Matmul&, const HeadSampleArgs&) { absent(); }
void advance_rows(void*, const AdvanceRowsArgs&) { absent(); }
void exact_sum(Launch, int64_t, const void*, const void*, const void*, float*) { absent(); }
void split_exact_sum(Launch, int64_t, const float*, void*, void*, void*) { absent(); }
void choose_experts(void*, RoutingShape, bool, const float*, int64_t*, float*) { absent(); }
void sort_by_expert(void*, RoutingShape, const int64_t*, int64_t*, int64_t*, int32_t*) { absent(); }
void dispatch_rows(Launch, RoutedRows, const void*, void*, const void*, float*) { absent(); }
void combine_rows(Launch, RoutedRows, const void*, void*) { absent(); }
void delta_convolve(void*, const DeltaLayer&, const DeltaChunks&) { absent(); }
void delta_chunk_matrices(void*, const DeltaLayer&, const DeltaChunks&) { absent(); }
void delta_scan(void*, const DeltaLayer&, const DeltaChunks&, const DeltaScans&) { absent(); }
void delta_gated_norm(void*, const DeltaLayer&, int64_t, const void*, void*) { absent(); }
void delta_gated_norm_backward(void*, const DeltaLayer&, int64_t, const void*, const void*, void*,
                               const DeltaGrads&) {
  absent();
}
void delta_scan_backward(void*, const DeltaLayer&, const DeltaChunks&, const DeltaScans&) {
  absent();
}
void delta_chunk_grads(void*, const DeltaLayer&, const DeltaChunks&, const DeltaScans&,
                       const DeltaScans&, const DeltaGrads&) {
  absent();
}
void delta_convolve_backward(void*, const DeltaLayer&, const DeltaChunks&, const DeltaGrads&) {
  absent();
}
void delta_step(void*, const DeltaLayer&, const DeltaStepArgs&) { absent(); }

}  // namespace detail
}  // namespace ebb::cuda
