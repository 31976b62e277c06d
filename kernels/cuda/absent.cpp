// The twin of the .cu files in a build without CUDA, where no tensor is ever on a GPU.
#include "core/cuda/runtime.h"
#include "core/error.h"
#include "kernels/cuda/kernels.h"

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

}  // namespace ebb::cuda
