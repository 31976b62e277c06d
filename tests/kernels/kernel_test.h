#pragma once

#include "tests/support/devices.h"

namespace ebb::testing {

/// Runs on each device in each dtype. The truth is LibTorch's autograd, in fp64 on the CPU.
class KernelTest : public ::testing::TestWithParam<std::tuple<std::string, at::ScalarType>> {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_DEVICE(std::get<0>(GetParam()));
    device = open_device(std::get<0>(GetParam()));
    dtype = std::get<1>(GetParam());
    tolerance = dtype == at::kFloat ? 2e-5 : dtype == at::kHalf ? 2e-3 : 1e-2;
    at::manual_seed(0);
  }

  Tensor random(at::IntArrayRef shape, double scale = 1) const {
    return (at::randn(shape) * scale).to(device, dtype);
  }

  static Tensor exact(const Tensor& tensor) {
    return tensor.to(at::kCPU, at::kDouble).requires_grad_();
  }

  at::Device device = at::kCPU;
  at::ScalarType dtype = at::kFloat;
  double tolerance = 0;
};

#define INSTANTIATE_KERNEL_TEST(Suite)                                                  \
  INSTANTIATE_TEST_SUITE_P(                                                             \
      On, Suite,                                                                        \
      ::testing::Combine(::testing::Values("cpu", "cuda"),                              \
                         ::testing::Values(at::kFloat, at::kBFloat16, at::kHalf)),      \
      [](const auto& test) {                                                            \
        return std::get<0>(test.param) + "_" + precision_name(std::get<1>(test.param)); \
      })

}  // namespace ebb::testing
