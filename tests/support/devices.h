#pragma once

#include "core/cuda/runtime.h"
#include "core/region.h"
#include "tests/support/files.h"

namespace ebb::testing {

#define SKIP_WITHOUT_DEVICE(name) \
  if ((name) == std::string("cuda") && ::ebb::cuda::device_count() == 0) GTEST_SKIP() << "no GPU"

/// One test body for the CPU and the GPU.
class OnDevice : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_DEVICE(GetParam());
    device = open_device(GetParam());
    at::manual_seed(0);
  }

  at::Device device = at::kCPU;
};

/// The same for FP8 and batch invariance, whose kernels only Hopper has.
class OnCpuAndHopper : public OnDevice {
 protected:
  void SetUp() override {
    OnDevice::SetUp();
    if (device.is_cuda() && !cuda::is_hopper()) GTEST_SKIP() << "no Hopper GPU";
  }

  Tensor random(at::IntArrayRef shape, double scale = 1) const {
    return (at::randn(shape, at::device(device)) * scale).to(at::kBFloat16);
  }
};

#define INSTANTIATE_ON_DEVICES(Suite)                                   \
  INSTANTIATE_TEST_SUITE_P(On, Suite, ::testing::Values("cpu", "cuda"), \
                           [](const auto& test) { return test.param; })

/// Whether the L2 distance is within `tolerance` of the expected tensor's norm. NaN never is.
::testing::AssertionResult close(const Tensor& actual, const Tensor& expected, double tolerance);

::testing::AssertionResult same_bits(const Tensor& actual, const Tensor& expected);

/// What the system, not Ebb, says is in use: on the CPU the resident pages of these regions, and on
/// a GPU the driver's figure for the whole card.
int64_t measured_bytes(at::Device device, const std::vector<const Region*>& regions);

/// What regions take once rounded up to whole pages.
int64_t paged_bytes(const std::vector<const Region*>& regions);

/// Queues tens of milliseconds of work on a GPU's stream, so that a missing wait shows.
void delay(const Stream& stream, at::Device device);

}  // namespace ebb::testing
