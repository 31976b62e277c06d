#include "parallel/stop_relay.h"

#include <pthread.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>

#include "core/log.h"
#include "core/stop_signal.h"
#include "parallel/deadline.h"

namespace ebb::detail {
namespace {

constexpr std::chrono::milliseconds kPollInterval(100);

constexpr const char* kSignalKey = "stop/signal";
constexpr const char* kPublishedKey = "stop/published";

/// How far a rank has come: it has started `iterations` iterations of the pass numbered `pass`.
struct Position {
  int64_t pass = 0;
  int group = 0;
  int64_t iterations = 0;
};

std::string position_key(int rank) { return concat("stop/position/", rank); }

std::istringstream reader_of(const std::vector<uint8_t>& bytes) {
  return std::istringstream(std::string(bytes.begin(), bytes.end()));
}

}  // namespace

class StopRelay::State {
 public:
  State(const Placement& placement, const c10::intrusive_ptr<c10d::Store>& store)
      : rank_(placement.rank),
        ranks_(placement.world_size),
        store_(ranks_ > 1 ? store->clone() : nullptr),
        thread_([this](const std::stop_token& ending) { relay(ending); }) {
    active = this;
  }
  ~State() { active = nullptr; }

  void begin_pass(int group) {
    const std::scoped_lock lock(mutex_);
    own_ = {.pass = own_.pass + 1, .group = group};
  }

  bool next_iteration() {
    const std::scoped_lock lock(mutex_);
    const auto is_ahead = [&](const Position& other) {
      return other.pass > own_.pass || (other.pass == own_.pass && other.group == own_.group &&
                                        other.iterations > own_.iterations);
    };
    if (!published_.empty() && std::ranges::none_of(published_, is_ahead)) return false;
    ++own_.iterations;
    return true;
  }

  static inline std::atomic<State*> active;

 private:
  /// Returns false if the relay ends before `done` holds.
  template <typename Condition>
  static bool poll_until(const std::stop_token& ending, const Condition& done) {
    while (!done()) {
      if (!sleep_unless_stopped(ending, kPollInterval)) return false;
    }
    return true;
  }

  void relay(const std::stop_token& ending) {
    pthread_setname_np(pthread_self(), "ebb-stop-relay");
    try {
      if (!poll_until(ending, [&] { return share_signal(); })) return;
      StopSignal::acknowledge();
      // The lock keeps the training thread from passing the position that is published.
      const std::scoped_lock lock(mutex_);
      published_ = store_ ? exchange_positions(ending) : std::vector{own_};
    } catch (const std::exception& error) {
      log::debug("the store is gone: ", error.what());  // The watchdog reports that.
    }
  }

  /// Returns whether any rank has received a signal.
  bool share_signal() {
    if (const int number = StopSignal::pending()) {
      if (store_) store_->set(kSignalKey, concat(number));
      return true;
    }
    if (!store_ || !store_->check({kSignalKey})) return false;
    int number = 0;
    reader_of(store_->get(kSignalKey)) >> number;
    StopSignal::request(number);
    return true;
  }

  std::vector<Position> exchange_positions(const std::stop_token& ending) {
    store_->set(position_key(rank_), concat(own_.pass, " ", own_.group, " ", own_.iterations));
    store_->add(kPublishedKey, 1);
    if (!poll_until(ending, [&] { return store_->add(kPublishedKey, 0) == ranks_; })) return {};
    std::vector<std::string> keys(ranks_);
    for (int rank = 0; rank < ranks_; ++rank) keys[rank] = position_key(rank);
    std::vector<Position> positions;
    for (const std::vector<uint8_t>& bytes : store_->multiGet(keys)) {
      Position& position = positions.emplace_back();
      reader_of(bytes) >> position.pass >> position.group >> position.iterations;
    }
    return positions;
  }

  const int rank_;
  const int ranks_;
  const c10::intrusive_ptr<c10d::Store> store_;  // Null with one rank.
  std::mutex mutex_;
  Position own_;
  std::vector<Position> published_;  // Empty until a signal has come.
  std::jthread thread_;
};

StopRelay::StopRelay(const Placement& placement, const c10::intrusive_ptr<c10d::Store>& store)
    : state_(std::make_unique<State>(placement, store)) {}

StopRelay::~StopRelay() = default;

void StopRelay::begin_pass(int group) {
  if (State* state = State::active) state->begin_pass(group);
}

bool StopRelay::next_iteration() {
  State* state = State::active;
  return state == nullptr || state->next_iteration();
}

}  // namespace ebb::detail
