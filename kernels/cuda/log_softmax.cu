// A block reads a row of logits once for the log-probability and the entropy together. Backward
// writes the gradient over the logits, so a chunk needs one buffer.
#include "kernels/cuda/logit_row.cuh"

namespace ebb::cuda {
namespace {

template <typename P>
__global__ void score_kernel(LogitShape shape, const void* logits, const int64_t* targets,
                             float* logprob, float* entropy, float* log_sum) {
  const LogitRow<P> row(logits, shape);
  const Softmax softmax = softmax_of(row, shape.inverse_temperature);
  if (threadIdx.x != 0) return;
  logprob[blockIdx.x] = row.at(targets[blockIdx.x]) * shape.inverse_temperature - softmax.log_sum;
  entropy[blockIdx.x] = softmax.entropy;
  log_sum[blockIdx.x] = softmax.log_sum;
}

template <typename P>
__global__ void score_backward_kernel(LogitShape shape, P* logits, const int64_t* targets,
                                      const float* entropy, const float* log_sum,
                                      const float* grad_logprob, const float* grad_entropy) {
  const int packs = shape.width / P::kSize;
  P* row = logits + blockIdx.x * int64_t{packs};
  const float scale = shape.inverse_temperature;
  const float row_log_sum = log_sum[blockIdx.x];
  const LogitGrad grad_of{static_cast<int>(targets[blockIdx.x]), entropy[blockIdx.x],
                          grad_logprob[blockIdx.x] * scale, grad_entropy[blockIdx.x] * scale};
  for (int index = threadIdx.x; index < packs; index += blockDim.x) {
    P pack = row[index];
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) {
      const int token = index * P::kSize + i;
      const float grad = grad_of(token, pack[i] * scale - row_log_sum);
      pack.set(i, token < shape.vocab_size ? grad : 0);
    }
    row[index] = pack;
  }
}

}  // namespace

void score_tokens(Launch launch, LogitShape shape, const void* logits, const int64_t* targets,
                  float* logprob, float* entropy, float* log_sum) {
  with_pack(launch, "score_tokens", shape.width, {logits}, [&](auto pack) {
    using P = decltype(pack);
    score_kernel<P><<<shape.rows, threads_for(shape.width / P::kSize, 512), 0, stream_of(launch)>>>(
        shape, logits, targets, logprob, entropy, log_sum);
  });
}

void score_tokens_backward(Launch launch, LogitShape shape, void* logits, const int64_t* targets,
                           const float* entropy, const float* log_sum, const float* grad_logprob,
                           const float* grad_entropy) {
  with_pack(launch, "score_tokens_backward", shape.width, {logits}, [&](auto pack) {
    using P = decltype(pack);
    const int threads = threads_for(shape.width / P::kSize, 512);
    score_backward_kernel<<<shape.rows, threads, 0, stream_of(launch)>>>(
        shape, static_cast<P*>(logits), targets, entropy, log_sum, grad_logprob, grad_entropy);
  });
}

}  // namespace ebb::cuda
