#pragma once

#include <chrono>

#include "parallel/group.h"
#include "parallel/placement.h"
#include "parallel/resources.h"

namespace c10d {
class Store;
}

namespace ebb {

/// A connection to the store through which the ranks meet. With `serve`, it starts that store.
/// Under torchrun it also holds the keys of earlier attempts.
c10::intrusive_ptr<c10d::Store> open_store(const Placement& placement, std::chrono::seconds timeout,
                                           bool serve);

/// Meets the job's other ranks, and returns the group of them all: NCCL on GPUs, Gloo on the CPU.
/// If they do not all come within `timeout`, the process ends with a message that names the
/// missing. A collective that waits past `timeout` fails a little later, unless a Watchdog has
/// named the cause.
Group join_world(const Placement& placement, at::Device device, std::chrono::seconds timeout);

namespace detail {

/// The two steps of `join_world`, apart, so that a rank can choose its GPU and start its watchdog
/// between them.
class Rendezvous {
 public:
  /// Meets the other ranks through the store. `gpus` are the UUIDs of those that this rank may use.
  Rendezvous(const Placement& placement, std::chrono::seconds timeout,
             std::vector<std::string> gpus);
  ~Rendezvous();
  Rendezvous(const Rendezvous&) = delete;
  Rendezvous& operator=(const Rendezvous&) = delete;

  const ResourceShare& share() const { return share_; }

  /// Holds the keys of this attempt alone. Null in a job of one rank.
  const c10::intrusive_ptr<c10d::Store>& store() const { return store_; }

  /// The group of all ranks. A collective fails once it has waited for `backend_timeout`.
  Group connect(at::Device device, std::chrono::seconds backend_timeout) const;

 private:
  Placement placement_;
  ResourceShare share_;
  c10::intrusive_ptr<c10d::Store> store_;
};

}  // namespace detail
}  // namespace ebb
