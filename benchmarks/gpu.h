#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdio>
#include <functional>
#include <vector>

#include "core/error.h"
#include "kernels/cuda/kernels.h"

namespace ebb {

constexpr int64_t kElementBytes = 2;

/// Calls take turns on copies of their input that have at least this size in all.
constexpr int64_t kInputBytes = int64_t{1} << 30;

inline void check(cudaError_t status) {
  require(status == cudaSuccess, cudaGetErrorString(status));
}

/// Device memory, and the stream that works on it.
class Gpu {
 public:
  Gpu() { check(cudaStreamCreate(&stream_)); }
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu() {
    for (void* array : arrays_) cudaFree(array);
    cudaStreamDestroy(stream_);
  }

  cuda::Launch launch(cuda::Dtype dtype = cuda::Dtype::kBFloat16) const { return {dtype, stream_}; }

  template <typename T>
  T* empty(int64_t count) {
    check(cudaMalloc(&arrays_.emplace_back(), count * sizeof(T)));
    return static_cast<T*>(arrays_.back());
  }

  /// Normally distributed bf16 values if `T` has 16 bits, and otherwise fp32.
  template <typename T>
  T* random(int64_t count, float deviation = 1) {
    T* array = empty<T>(count);
    cuda::fill_normal(sizeof(T) == kElementBytes ? launch() : launch(cuda::Dtype::kFloat32), array,
                      count, RandomKey{}.at(arrays_.size()), deviation);
    return array;
  }

  template <typename T>
  T* upload(const std::vector<T>& values) {
    T* array = empty<T>(std::ssize(values));
    check(cudaMemcpy(array, values.data(), values.size() * sizeof(T), cudaMemcpyDefault));
    return array;
  }

  /// The microseconds that `call(index)` adds to a graph of small kernels, which stand for the
  /// matmuls before and after it.
  double microseconds(const std::function<void(int)>& call) {
    auto* scratch = empty<uint16_t>(1);
    const auto separate = [&](int) { cuda::fill_normal(launch(), scratch, 1, {}, 1); };
    return time_graph([&](int index) {
             call(index);
             separate(index);
           }) -
           time_graph(separate);
  }

  /// The median over several replays, in microseconds for each call.
  double time_graph(const std::function<void(int)>& call) const {
    constexpr int kCalls = 32;
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t replay = nullptr;
    check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
    for (int index = 0; index < kCalls; ++index) call(index);
    check(cudaStreamEndCapture(stream_, &graph));
    check(cudaGraphInstantiate(&replay, graph));
    std::vector<cudaEvent_t> marks(8);
    for (cudaEvent_t& mark : marks) {
      check(cudaEventCreate(&mark));
      check(cudaGraphLaunch(replay, stream_));
      check(cudaEventRecord(mark, stream_));
    }
    check(cudaStreamSynchronize(stream_));
    std::vector<float> milliseconds(marks.size() - 1);
    for (size_t i = 0; i < milliseconds.size(); ++i) {
      check(cudaEventElapsedTime(&milliseconds[i], marks[i], marks[i + 1]));
    }
    for (cudaEvent_t mark : marks) check(cudaEventDestroy(mark));
    check(cudaGraphExecDestroy(replay));
    check(cudaGraphDestroy(graph));
    std::ranges::sort(milliseconds);
    return milliseconds[milliseconds.size() / 2] * 1e3 / kCalls;
  }

 private:
  cudaStream_t stream_ = nullptr;
  std::vector<void*> arrays_;
};

/// Calls `time_all` with the GPU's properties, and returns the exit status.
inline int run_benchmark(const std::function<void(const cudaDeviceProp&)>& time_all) {
  try {
    cudaDeviceProp card{};
    check(cudaGetDeviceProperties(&card, 0));
    std::printf("%s\n", card.name);
    time_all(card);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}

}  // namespace ebb
