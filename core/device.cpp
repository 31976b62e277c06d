#include "core/device.h"

#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "core/cuda/runtime.h"
#include "core/error.h"
#include "core/stream.h"

namespace ebb {
namespace {

Tensor pinned_like(const Tensor& tensor) {
  return at::empty(tensor.sizes(), at::dtype(tensor.dtype()).pinned_memory(true));
}

/// Each side is contiguous, and pinned or on the GPU. The GPU's copy engines would first finish the
/// offloading that is queued, however small this copy is.
void copy_by_kernel(const Tensor& target, const Tensor& source, at::Device gpu) {
  if (source.numel() == 0) return;
  const auto bytes_of = [&](const Tensor& tensor) {
    return at::for_blob(tensor.data_ptr(), {tensor.numel() * tensor.element_size()})
        .options(at::device(gpu).dtype(at::kByte))
        .target_device(gpu)
        .make_tensor();
  };
  Tensor out = bytes_of(target);
  at::bitwise_or_out(out, bytes_of(source), 0);
}

/// oneDNN keeps the code for a thousand shapes of matmul, and packed batches rarely repeat one.
void limit_cpu_kernel_caches() {
  for (const char* name : {"ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"}) {
    setenv(name, "64", /*overwrite=*/0);
  }
}

}  // namespace

at::Device open_device(const std::string& wanted, int local_rank) {
  require_input(wanted == "auto" || wanted == "cpu" || wanted == "cuda", "unknown device '", wanted,
                "'; expected auto, cpu or cuda");
  const int gpus = wanted == "cpu" ? 0 : cuda::device_count();
  if (gpus == 0) {
    limit_cpu_kernel_caches();
    if (wanted != "cuda") return at::kCPU;
    throw InputError("device is cuda, but no GPU can be used: ", cuda::absence_reason());
  }
  cuda::select_device(local_rank % gpus);
  return {at::kCUDA, static_cast<c10::DeviceIndex>(local_rank % gpus)};
}

std::string device_name(at::Device device) {
  return device.is_cuda() ? cuda::device_name() : "CPU";
}

at::ScalarType precision_dtype(const std::string& precision, at::Device device) {
  if (precision == "auto") return device.is_cuda() ? at::kBFloat16 : at::kFloat;
  for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16, at::kHalf}) {
    if (precision == precision_name(dtype)) return dtype;
  }
  throw InputError("unknown precision '", precision, "'; expected auto, fp32, bf16 or fp16");
}

std::string precision_name(at::ScalarType dtype) {
  switch (dtype) {
    case at::kFloat:
      return "fp32";
    case at::kBFloat16:
      return "bf16";
    case at::kHalf:
      return "fp16";
    default:
      return c10::toString(dtype);
  }
}

Tensor upload(const Tensor& host, at::Device device) {
  if (device.is_cpu()) return host;
  Tensor result = at::empty(host.sizes(), host.options().device(device));
  const Tensor pinned = pinned_like(host).copy_(host);
  copy_by_kernel(result, pinned, device);
  at::getHostAllocator(at::kCUDA)->record_event(
      pinned.data_ptr(), pinned.storage().data_ptr().get_context(),
      c10::impl::VirtualGuardImpl(at::kCUDA).getStream(device));
  return result;
}

Tensor download(const Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  const Tensor pinned = pinned_like(tensor);
  copy_by_kernel(pinned, tensor.contiguous(), tensor.device());
  Stream::current(tensor.device()).record().wait();
  return pinned.clone();
}

}  // namespace ebb
