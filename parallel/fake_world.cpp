#include "parallel/fake_world.h"

#include <torch/csrc/distributed/c10d/Backend.hpp>

namespace ebb::detail {
namespace {

struct FinishedWork : c10d::Work {
  bool wait(std::chrono::milliseconds /*timeout*/) override { return true; }
};

/// Supports only the all-reduce with which a new group connects. LibTorch's FakeProcessGroup cannot
/// be used, because its header needs Python's.
struct FakeBackend : c10d::Backend {
  FakeBackend(int rank, int size) : Backend(rank, size) {}

  c10::intrusive_ptr<c10d::Work> allreduce(std::vector<Tensor>& /*tensors*/,
                                           const c10d::AllreduceOptions& /*options*/) override {
    return c10::make_intrusive<FinishedWork>();
  }
};

}  // namespace

FakeWorld::FakeWorld(int rank, int size) {
  if (size == 1) return;
  const Group::Connect connect = [count = communicators_](const std::string& /*name*/, int member,
                                                          int members) {
    ++*count;
    return c10::make_intrusive<FakeBackend>(member, members);
  };
  group_ = Group(connect("world", rank, size), at::kCPU, connect);
}

}  // namespace ebb::detail
