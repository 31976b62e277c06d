#include "tests/support/ranks.h"

#include <gtest/gtest.h>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include <thread>

#include "tests/support/checked_gloo.h"

namespace ebb::testing {

void on_ranks(int count, const std::function<void(const Rank&)>& body) {
  using Gloo = c10d::ProcessGroupGloo;
  // LibTorch's record of collectives is one for the process, and not safe across threads.
  setenv("TORCH_FR_BUFFER_SIZE", "0", /*overwrite=*/0);
  const bool checked = detail::StreamChecker::active() != nullptr;
  const auto store = c10::make_intrusive<c10d::HashStore>();
  const Group::Connect connect = [&](const std::string& name, int member,
                                     int size) -> c10::intrusive_ptr<Gloo> {
    const auto options = Gloo::Options::create(std::chrono::seconds(120));
    options->devices.push_back(Gloo::createDeviceForHostname("127.0.0.1"));
    const auto own_keys = c10::make_intrusive<c10d::PrefixStore>(name, store);
    if (checked) return c10::make_intrusive<detail::CheckedGloo>(own_keys, member, size, options);
    return c10::make_intrusive<Gloo>(own_keys, member, size, options);
  };
  const auto join = [&](const std::string& name, int member, int size) {
    return size == 1 ? Group() : Group(connect(name, member, size), at::kCPU, connect);
  };
  if (count == 1) return body({Group(), join});

  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) {
    threads.emplace_back([&, index] {
      std::optional<detail::StreamChecker> checker;
      if (checked) checker.emplace();
      try {
        const Rank rank{join("world", index, count), join};
        body(rank);
        rank.world.barrier();
      } catch (const std::exception& error) {
        ADD_FAILURE() << "rank " << index << ": " << error.what();
      }
    });
  }
}

}  // namespace ebb::testing
