#include "parallel/rendezvous.h"

#include <ATen/Parallel.h>
#include <pthread.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <future>

#include "core/error.h"
#include "core/text.h"
#include "parallel/activity.h"
#include "parallel/nccl.h"
#include "parallel/nccl_variables.h"
#include "parallel/roll_call.h"
#include "parallel/sockets.h"

namespace ebb {
namespace {

constexpr std::chrono::seconds kWatchdogLead(10);

c10::intrusive_ptr<c10d::Backend> make_gloo_backend(const c10::intrusive_ptr<c10d::Store>& store,
                                                    const Placement& placement, int rank, int size,
                                                    std::chrono::seconds timeout) {
  using Gloo = c10d::ProcessGroupGloo;
  const auto options = Gloo::Options::create(timeout);
  const auto interface = environment_variable("GLOO_SOCKET_IFNAME");
  const bool one_machine = placement.local_size == placement.world_size;
  // The device starts a thread that polls. It inherits this name, so that ThreadProbe does not take
  // it for a worker of the job.
  const auto create_device = [&] {
    pthread_setname_np(pthread_self(), "ebb-gloo");
    return interface ? Gloo::createDeviceForInterface(*interface)
                     : Gloo::createDeviceForHostname(
                           one_machine ? "127.0.0.1" : address_towards(placement.store_host));
  };
  options->devices.push_back(std::async(std::launch::async, create_device).get());
  return c10::make_intrusive<Gloo>(store, rank, size, options);
}

}  // namespace

c10::intrusive_ptr<c10d::Store> open_store(const Placement& placement, std::chrono::seconds timeout,
                                           bool serve) {
  c10d::TCPStoreOptions options;
  options.port = placement.store_port;
  options.isServer = serve;
  options.waitWorkers = false;
  options.timeout = timeout;
  // Left to itself, the store would listen on every interface.
  if (options.isServer && placement.store_socket >= 0) {
    options.masterListenFd = placement.store_socket;
  } else if (options.isServer && placement.store_host == "127.0.0.1") {
    options.masterListenFd = listen_on_loopback(placement.store_port).socket;
  }
  return c10::make_intrusive<c10d::PrefixStore>(
      "ebb", c10::make_intrusive<c10d::TCPStore>(placement.store_host, options));
}

Group join_world(const Placement& placement, at::Device device, std::chrono::seconds timeout) {
  std::vector<std::string> gpus;
  if (device.is_cuda()) gpus = {detail::gpu_uuids().at(std::max<int>(device.index(), 0))};
  return detail::Rendezvous(placement, timeout, gpus).connect(device, timeout + kWatchdogLead);
}

namespace detail {

Rendezvous::Rendezvous(const Placement& placement, std::chrono::seconds timeout,
                       std::vector<std::string> gpus)
    : placement_(placement) {
  const auto own =
      RankResources::of_this_process(placement.local_rank, std::move(gpus), at::get_num_threads());
  if (placement.world_size == 1) {
    share_ = share_resources({own}, 0);
    return;
  }
  // The store's own timeout does not cover a server that accepts a connection and never replies.
  Deadline deadline(std::max(timeout, silence_limit(timeout)),
                    concat(rank_zero_fault(placement), " at ", placement.store_host, ":",
                           placement.store_port, ", or never started"));
  const auto store = open_store(placement, kBackendTimeout,
                                placement.rank == 0 && !placement.launcher_serves_store);
  const Roster roster = call_roll(*store, placement, own, timeout, deadline);
  store_ = c10::make_intrusive<c10d::PrefixStore>(roster.attempt, store);
  share_ = share_resources(roster.ranks, placement.rank);
}

Rendezvous::~Rendezvous() = default;

Group Rendezvous::connect(at::Device device, std::chrono::seconds backend_timeout) const {
  if (placement_.world_size == 1) return {};
  store_->setTimeout(backend_timeout);
  if (device.is_cuda()) set_nccl_variables(placement_, share_.job_shares_gpus);
  const Group::Connect make_backend = [=, placement = placement_, store = store_](
                                          const std::string& name, int member, int size) {
    const Waiting waiting;
    const auto own = c10::make_intrusive<c10d::PrefixStore>(name, store);
    return device.is_cuda() ? make_nccl_backend(own, member, size, backend_timeout)
                            : make_gloo_backend(own, placement, member, size, backend_timeout);
  };
  const Group world(make_backend("world", placement_.rank, placement_.world_size), device,
                    make_backend);
  world.barrier();  // NCCL connects on first use.
  return world;
}

}  // namespace detail
}  // namespace ebb
