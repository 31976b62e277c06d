#include "kernels/cuda/hopper/pipeline.cuh"

namespace ebb::cuda::detail {

CUtensorMap tensor_map(const void* data, int64_t rows, int64_t columns, int64_t row_stride,
                       int box_rows) {
  // It is looked up at run time, so that the binary also starts where there is no driver.
  static const auto encode = [] {
    void* entry = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &entry, 12000, cudaEnableDefault,
                                     nullptr);
    require(entry != nullptr, "the CUDA driver has no cuTensorMapEncodeTiled");
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(entry);
  }();
  // The driver needs a current context, which a new thread, such as autograd's, may not have yet.
  [[maybe_unused]] thread_local const cudaError_t has_context = [] {
    int device = 0;
    cudaGetDevice(&device);
    return cudaSetDevice(device);
  }();
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(columns), static_cast<cuuint64_t>(rows)};
  const cuuint64_t strides[] = {row_stride * sizeof(__nv_bfloat16)};
  const cuuint32_t box[] = {kPanelColumns, static_cast<cuuint32_t>(box_rows)};
  const cuuint32_t steps[] = {1, 1};
  CUtensorMap map;
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, const_cast<void*>(data), sizes, strides,
             box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  require(status == CUDA_SUCCESS, "TMA cannot read a matrix of ", rows, " by ", columns,
          " with a row stride of ", row_stride, ": CUDA driver error ", status);
  return map;
}

}  // namespace ebb::cuda::detail
