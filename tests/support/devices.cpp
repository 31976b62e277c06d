#include "tests/support/devices.h"

#include <sys/mman.h>

#include "core/arithmetic.h"
#include "core/host_memory.h"

namespace ebb::testing {

::testing::AssertionResult close(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.sizes() != expected.sizes()) {
    return ::testing::AssertionFailure() << actual.sizes() << " is not " << expected.sizes();
  }
  const Tensor truth = expected.detach().to(at::kCPU, at::kDouble);
  const auto distance = (actual.detach().to(at::kCPU, at::kDouble) - truth).norm().item<double>();
  const auto norm = truth.norm().item<double>();
  if (distance <= tolerance * norm) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "off by " << distance << " at a norm of " << norm;
}

::testing::AssertionResult same_bits(const Tensor& actual, const Tensor& expected) {
  const auto bytes = [](const Tensor& tensor) {
    return tensor.cpu().contiguous().view(-1).view(at::kByte);
  };
  if (actual.dtype() == expected.dtype() && bytes(actual).equal(bytes(expected))) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure()
         << "the bits differ: " << close(actual, expected, 0).message();
}

int64_t measured_bytes(at::Device device, const std::vector<const Region*>& regions) {
  if (device.is_cuda()) return cuda::memory_use().used;
  int64_t resident = 0;
  for (const Region* region : regions) {
    std::vector<unsigned char> pages(divide_up(region->bytes(), host_page_bytes()));
    require(mincore(region->start(), region->bytes(), pages.data()) == 0, "mincore failed");
    for (const unsigned char page : pages) resident += page & 1;
  }
  return resident * host_page_bytes();
}

int64_t paged_bytes(const std::vector<const Region*>& regions) {
  int64_t bytes = 0;
  for (const Region* region : regions) {
    bytes += round_up(region->bytes(),
                      region->device().is_cuda() ? cuda::page_bytes() : host_page_bytes());
  }
  return bytes;
}

void delay(const Stream& stream, at::Device device) {
  if (device.is_cpu()) return;
  const auto guard = stream.use();
  const Tensor matrix = at::ones({4096, 4096}, device);
  for (int i = 0; i < 16; ++i) matrix.mm(matrix);
}

}  // namespace ebb::testing
