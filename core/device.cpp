#include "core/device.h"

#include "core/cuda/runtime.h"
#include "core/error.h"

namespace ebb {

at::Device open_device(const std::string& wanted, int local_rank) {
  require_input(wanted == "auto" || wanted == "cpu" || wanted == "cuda", "unknown device '", wanted,
                "'; expected auto, cpu or cuda");
  const int gpus = wanted == "cpu" ? 0 : cuda::device_count();
  if (gpus == 0) {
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
  return host.pin_memory().to(device, /*non_blocking=*/true);
}

}  // namespace ebb
