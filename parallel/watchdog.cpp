// Once a tick each rank writes its heartbeat to the store and reads one status. Rank 0 alone reads
// all heartbeats and writes that status, so the store's load is linear in the number of ranks.
#include "parallel/watchdog.h"

#include <c10/core/impl/VirtualGuardImpl.h>
#include <pthread.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "core/json.h"
#include "core/log.h"
#include "core/stream.h"
#include "parallel/activity.h"
#include "parallel/deadline.h"
#include "parallel/health_monitor.h"
#include "parallel/rendezvous.h"
#include "parallel/roll_call.h"
#include "parallel/thread_probe.h"

namespace ebb {
namespace {

using detail::Heartbeat;
using detail::kTick;

const std::string kStatusKey = "status";

/// What rank 0 tells the others.
struct Status {
  int64_t count = 0;  ///< Rises for as long as rank 0 runs.
  std::string lost_ranks;
  std::string fault;
};

std::string encode(const Heartbeat& heartbeat) {
  return Json::array({heartbeat.count, heartbeat.progress, heartbeat.waiting}).dump();
}

std::string encode(const Status& status) {
  return Json::array({status.count, status.lost_ranks, status.fault}).dump();
}

Heartbeat decode_heartbeat(const std::vector<uint8_t>& bytes) {
  const Json fields = Json::parse(bytes);
  return {fields.at(0).get<int64_t>(), fields.at(1).get<int64_t>(), fields.at(2).get<bool>()};
}

Status decode_status(const std::vector<uint8_t>& bytes) {
  const Json fields = Json::parse(bytes);
  return {fields.at(0).get<int64_t>(), fields.at(1).get<std::string>(),
          fields.at(2).get<std::string>()};
}

std::string heartbeat_key(int rank) { return concat("heartbeat/", rank); }

/// Rank 0's part: it turns the heartbeats of all ranks into the status.
class StatusWriter {
 public:
  StatusWriter(c10d::Store& store, int ranks, std::chrono::seconds timeout)
      : store_(store), monitor_(ranks, timeout) {
    for (int rank = 0; rank < ranks; ++rank) {
      // Reading a key blocks until it exists, and a rank may freeze before its first heartbeat.
      store.compareSet(keys_.emplace_back(heartbeat_key(rank)), "", encode(Heartbeat()));
    }
  }

  void write() {
    std::vector<Heartbeat> heartbeats;
    std::ranges::transform(store_.multiGet(keys_), std::back_inserter(heartbeats),
                           decode_heartbeat);
    monitor_.observe(heartbeats);
    store_.set(kStatusKey, encode(Status{++count_, monitor_.lost_ranks(), monitor_.fault()}));
  }

 private:
  c10d::Store& store_;
  detail::HealthMonitor monitor_;
  std::vector<std::string> keys_;
  int64_t count_ = 0;
};

/// A connection for a program that has met the other ranks through `join_world`.
c10::intrusive_ptr<c10d::Store> store_for(const Placement& placement) {
  if (placement.world_size == 1) return {};
  return open_store(placement, detail::kBackendTimeout, /*serve=*/false);
}

}  // namespace

/// Three threads, because any call may block: one talks to the store, one samples this rank's
/// progress and touches the GPU, and the deadline's only counts.
class Watchdog::Watch {
 public:
  Watch(const Placement& placement, std::chrono::seconds timeout, c10d::Store& store)
      : placement_(placement),
        timeout_(timeout),
        deadline_(detail::silence_limit(timeout), detail::rank_zero_fault(placement)),
        store_(store.clone()),
        sampler_(
            [this](const std::stop_token& stop) { run("ebb-progress", &Watch::sample, stop); }),
        talker_([this](const std::stop_token& stop) { run("ebb-heartbeat", &Watch::talk, stop); }) {
    active = this;
  }
  ~Watch() { active = nullptr; }

  void watch_gpu(c10::DeviceIndex index) { gpu_ = index; }

  std::string lost_ranks() const {
    constexpr int kTicks = 12;  // Time enough for rank 0 to miss a rank, and to say so.
    Status seen = status();
    int last_change = 0;
    for (int tick = 1; tick <= kTicks && seen.lost_ranks.empty(); ++tick) {
      std::this_thread::sleep_for(kTick);
      if (const int64_t before = std::exchange(seen, status()).count; before != seen.count) {
        last_change = tick;
      }
    }
    let_others_read_status();
    const bool status_is_stale = seen.lost_ranks.empty() && last_change <= kTicks / 2;
    return status_is_stale ? detail::rank_zero_fault(placement_) : seen.lost_ranks;
  }

  static inline std::atomic<Watch*> active;

 private:
  /// An error stops only this thread. The job's own thread meets the same error, or else the
  /// deadline or rank 0 notices that nothing more is reported.
  void run(const char* name, void (Watch::*loop)(const std::stop_token&),
           const std::stop_token& stop) {
    pthread_setname_np(pthread_self(), name);
    try {
      (this->*loop)(stop);
    } catch (const std::exception& error) {
      log::debug("the thread ", name, " has stopped: ", error.what());
    }
  }

  void sample(const std::stop_token& stop) {
    int64_t finished = Waiting::finished();
    Event gpu_marker;
    while (detail::sleep_unless_stopped(stop, kTick)) {
      // A thread that waits for a GPU spins, so it looks busy. It also waits for NCCL in that way,
      // outside any `Waiting` scope. A marker that stays in the GPU's queue reveals both.
      const bool gpu_advanced = gpu_marker.done();
      const bool waiting = Waiting::now() || !gpu_advanced;
      const int64_t finished_before = std::exchange(finished, Waiting::finished());
      const bool finished_collective = finished != finished_before;
      if (finished_collective || (!waiting && job_thread_.is_active())) ++progress_;
      waiting_ = waiting;
      // The job goes on without the store, as it does while only torchrun's agent is suspended.
      if (finished_collective) deadline_.restart(detail::silence_limit(timeout_));
      if (gpu_advanced && gpu_ >= 0) {
        const at::Device gpu(at::kCUDA, gpu_);
        // A new thread starts on GPU 0, and would otherwise create a context there.
        c10::impl::VirtualGuardImpl(at::kCUDA).setDevice(gpu);
        gpu_marker = Stream::current(gpu).record();
      }
    }
  }

  void talk(const std::stop_token& stop) {
    std::optional<StatusWriter> writer;
    if (placement_.rank == 0) writer.emplace(*store_, placement_.world_size, timeout_);
    // An earlier attempt may have left a status in the store, so only changes to it count.
    store_->compareSet(kStatusKey, "", encode(Status()));
    int64_t last_count = decode_status(store_->get(kStatusKey)).count;
    int64_t count = 0;
    do {
      // Read in this order, a rank that has stopped waiting also shows its progress.
      const bool waiting = waiting_;
      store_->set(heartbeat_key(placement_.rank), encode(Heartbeat{++count, progress_, waiting}));
      if (writer) writer->write();
      const Status heard = decode_status(store_->get(kStatusKey));
      if (std::exchange(last_count, heard.count) != heard.count) accept(heard);
    } while (detail::sleep_unless_stopped(stop, kTick));
  }

  void accept(const Status& heard) {
    deadline_.restart(detail::silence_limit(timeout_));
    {
      const std::scoped_lock lock(mutex_);
      status_ = heard;
    }
    if (heard.fault.empty()) return;
    let_others_read_status();
    detail::end_job(heard.fault);
  }

  Status status() const {
    const std::scoped_lock lock(mutex_);
    return status_;
  }

  /// Rank 0 takes the store with it when it exits.
  void let_others_read_status() const {
    if (placement_.rank == 0) std::this_thread::sleep_for(3 * kTick);
  }

  const Placement placement_;
  const std::chrono::seconds timeout_;
  detail::Deadline deadline_;  // It outlives the threads, which a frozen store may block.
  const c10::intrusive_ptr<c10d::Store> store_;
  detail::ThreadProbe job_thread_;
  std::atomic<c10::DeviceIndex> gpu_ = -1;
  std::atomic<int64_t> progress_ = 0;
  std::atomic<bool> waiting_ = false;
  mutable std::mutex mutex_;
  Status status_;
  std::jthread sampler_;
  std::jthread talker_;
};

Watchdog::Watchdog(const Placement& placement, std::chrono::seconds timeout)
    : Watchdog(placement, timeout, store_for(placement)) {}

Watchdog::Watchdog(const Placement& placement, std::chrono::seconds timeout,
                   const c10::intrusive_ptr<c10d::Store>& store)
    : watch_(placement.world_size > 1 ? std::make_unique<Watch>(placement, timeout, *store)
                                      : nullptr) {}

Watchdog::~Watchdog() = default;

void Watchdog::watch_device(at::Device device) {
  if (watch_ && device.is_cuda()) watch_->watch_gpu(device.index());
}

void Watchdog::finish(const Group& world) {
  if (!watch_) return;
  world.barrier();
  watch_.reset();
  // Rank 0 keeps the store open until no watchdog uses it.
  const detail::Deadline deadline(std::chrono::minutes(1),
                                  "a rank has stopped answering after its work was done");
  world.barrier();
}

std::string Watchdog::lost_ranks() {
  const Watch* watch = Watch::active;
  return watch == nullptr ? "" : watch->lost_ranks();
}

}  // namespace ebb
