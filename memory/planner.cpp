// How a plan is chosen. plan_sizes.cpp has what a plan adds up to.
#include "memory/planner.h"

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "core/error.h"
#include "memory/write_back_phases.h"

namespace ebb {
namespace {

// Below the first, small microbatches cost more than any copy. Past the second, copies cost more.
constexpr double kBearableSlowdown = 1.35;
constexpr double kSmallSlowdown = 1.12;

constexpr int kLongestStep = 3;  // In phases.

}  // namespace

MemoryPlan::MemoryPlan(PlanRequest request) : request_(std::move(request)) {
  require(
      !request_.phases.empty() && !request_.workspaces.empty() && !request_.kv_cache_bytes.empty(),
      "MemoryPlan: expected at least one phase, workspace and KV cache size");
  for (Phase& phase : request_.phases) phase = with_windows(phase);
  for (const StateSize& size : request_.states) {
    std::vector<StateSize::Bucket>& sums = sums_.emplace_back(1);
    for (const auto& [device_bytes, store_bytes] : size.buckets) {
      sums.push_back(
          {sums.back().device_bytes + device_bytes, sums.back().store_bytes + store_bytes});
    }
    Placement& placement = placements_.emplace_back();
    for (const Phase& phase : request_.phases) placement.allowed.push_back(phase.uses(size.what));
    if (size.offloaded == false) keep_always(placements_.size() - 1);
  }
  if (request_.defers_write_back) hold_grads_through_rollouts();
  meet_host_budget();
  if (device_peak_bytes() <= request_.device_budget && stores_fit()) choose();
  spill_to_disk();
}

/// Spends the room that the smallest plan leaves on the device.
void MemoryPlan::choose() {
  raise_kv_cache(request_.kv_cache_bytes.back() / 4);
  raise_workspace(kBearableSlowdown);
  raise_kv_cache(request_.kv_cache_bytes.back());
  // Beside held gradients, the activations' room is better spent on optimizer state.
  if (!request_.defers_write_back) attempt([&] { releases_workspace_ = false; });
  attempt([&] {
    for (size_t state = 0; state < placements_.size(); ++state) {
      if (!request_.states[state].offloaded) keep_always(state);
    }
  });
  if (request_.overlap) {
    overlap_steps(1, /*into_next_use=*/false);
    overlap_weights(-1);
    overlap_weights(1);
    overlap_steps(kLongestStep, /*into_next_use=*/false);
  }
  raise_workspace(kSmallSlowdown);
  // A byte of optimizer state that stays saves two bytes of copies, and one of weights at most two.
  keep_streamed_buckets();
  if (request_.overlap) overlap_steps(kLongestStep, /*into_next_use=*/true);
  for (const State state :
       {State::kOptimizerStates, State::kMainWeights, State::kWeights, State::kGradBuffers}) {
    fill_gaps(state);
  }
  raise_workspace(0);
}

template <typename Change>
bool MemoryPlan::attempt(const Change& change) {
  auto before = std::tuple(placements_, workspace_, kv_cache_, releases_workspace_);
  change();
  if (device_peak_bytes() <= request_.device_budget) return true;
  std::tie(placements_, workspace_, kv_cache_, releases_workspace_) = std::move(before);
  return false;
}

void MemoryPlan::hold_grads_through_rollouts() {
  for (size_t step = 0; step < request_.phases.size(); ++step) {
    const std::string& role = request_.phases[step].stepped_role;
    for (const size_t phase : detail::write_back_phases(request_.phases, step)) {
      // The write-back reads the gradients and the weights.
      for (const State state : {State::kGradBuffers, State::kWeights}) {
        placements_[find({role, state})].allowed[phase] = true;
      }
    }
  }
}

/// Frozen weights go first, since they are only read. Gradients go last, since every wave of
/// microbatches reads and writes them.
void MemoryPlan::spill_to_disk() {
  if (request_.disk_budget == 0) return;
  const auto turn = [&](const Need& what) {
    const bool trained = find({what.role, State::kGradBuffers}) < placements_.size();
    constexpr std::array kOrder = {State::kOptimizerStates, State::kMainWeights, State::kWeights,
                                   State::kGradBuffers};
    return trained ? 1 + std::ranges::find(kOrder, what.state) - kOrder.begin() : 0;
  };
  std::vector<size_t> order(placements_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](size_t state) { return turn(request_.states[state].what); });
  for (const size_t state : order) {
    const StateSize& size = request_.states[state];
    size_t& on_disk = placements_[state].on_disk;
    while (host_bytes() > request_.host_budget && host_bytes(state) > 0) {
      const size_t before =
          std::exchange(on_disk, size.streamed ? on_disk + 1 : size.buckets.size());
      if (disk_bytes() <= request_.disk_budget) continue;
      on_disk = before;
      break;
    }
  }
}

/// Only whole buckets and states go to the disk, so a part of its budget may be of no use.
bool MemoryPlan::stores_fit() {
  if (host_bytes() <= request_.host_budget) return true;
  if (host_bytes() - request_.disk_budget > request_.host_budget) return false;
  std::vector<Placement> before = placements_;
  spill_to_disk();
  const bool fit = host_bytes() <= request_.host_budget;
  placements_ = std::move(before);
  return fit;
}

/// Tries each number of whole states, and then of streamed buckets, staying on the device.
void MemoryPlan::meet_host_budget() {
  std::vector<size_t> whole;
  std::vector<size_t> buckets;  // A streamed state's index, once for each of its buckets.
  for (size_t state = 0; state < placements_.size(); ++state) {
    const StateSize& size = request_.states[state];
    if (size.offloaded || host_bytes(state) == size.always_stored_bytes) continue;
    size.streamed ? void(buckets.insert(buckets.end(), size.buckets.size(), state))
                  : whole.push_back(state);
  }
  std::vector<Placement> best = placements_;
  std::optional<int64_t> best_peak;
  for (size_t staying = 0; staying <= whole.size(); ++staying) {
    if (staying > 0) keep_always(whole[staying - 1]);
    const std::vector<Placement> without_buckets = placements_;
    bool held = false;
    for (size_t kept = 0; kept <= buckets.size(); ++kept) {
      if (kept > 0) ++placements_[buckets[kept - 1]].kept;
      // Past the first that the host can hold, only keeping all can be smaller: it needs no window.
      if ((held && kept < buckets.size()) || !stores_fit()) continue;
      held = true;
      if (best_peak && device_peak_bytes() >= *best_peak) continue;
      best = placements_;
      best_peak = device_peak_bytes();
    }
    placements_ = without_buckets;
  }
  placements_ = best;
}

void MemoryPlan::raise_workspace(double enough_slowdown) {
  const std::vector<WorkspaceChoice>& choices = request_.workspaces;
  while (choices[workspace_].slowdown > enough_slowdown && workspace_ + 1 < choices.size()) {
    if (attempt([&] { ++workspace_; })) continue;
    const auto with_release = [&] {
      ++workspace_;
      releases_workspace_ = true;
    };
    if (choices[workspace_].slowdown <= kSmallSlowdown || !attempt(with_release)) return;
  }
}

void MemoryPlan::raise_kv_cache(int64_t enough_bytes) {
  const std::vector<int64_t>& choices = request_.kv_cache_bytes;
  while (choices[kv_cache_] < enough_bytes) {
    if (!attempt([&] { ++kv_cache_; })) return;
  }
}

/// Lets each streamed step, which holds its role's weights and gradients, run on under later
/// phases.
void MemoryPlan::overlap_steps(int long_phases, bool into_next_use) {
  for (size_t step = 0; step < request_.phases.size(); ++step) {
    const std::string& role = request_.phases[step].stepped_role;
    if (!streams(role) || layer_streaming(role).weights) continue;
    const size_t weights = find({role, State::kWeights});
    const size_t grads = find({role, State::kGradBuffers});
    int left = long_phases;
    for (size_t phase = after(step);
         left > 0 && may_extend(weights, phase) && may_extend(grads, phase); phase = after(phase)) {
      // A phase that reads the weights gains little: it only starts on the first buckets sooner.
      const bool is_next_use = request_.phases[phase].uses({role, State::kWeights});
      const auto allow = [&] {
        placements_[weights].allowed[phase] = placements_[grads].allowed[phase] = true;
      };
      if ((is_next_use && !into_next_use) || !attempt(allow) || is_next_use) break;
      left -= request_.phases[phase].brief ? 0 : 1;
    }
  }
}

/// Gives weights one long phase in which to come in (-1), or trained ones in which to go out (1).
void MemoryPlan::overlap_weights(int direction) {
  for (size_t state = 0; state < placements_.size(); ++state) {
    const Need& what = request_.states[state].what;
    if (what.state != State::kWeights || layer_streaming(what.role).weights) continue;
    for (size_t use = 0; use < request_.phases.size(); ++use) {
      const Phase& user = request_.phases[use];
      if (!user.uses(what) || (direction > 0 && !changed_since_arrival(state, use))) continue;
      for (size_t phase = after(use, direction); phase != use && may_extend(state, phase);
           phase = after(phase, direction)) {
        if (!attempt([&] { placements_[state].allowed[phase] = true; })) break;
        // A running step has PCIe to itself, so what comes in must be queued before it.
        if (direction < 0 && has_running_step(phase)) continue;
        if (!request_.phases[phase].brief || (direction < 0 && after(phase) != use &&
                                              streams(request_.phases[phase].stepped_role))) {
          break;
        }
      }
    }
  }
}

/// A deferred write-back does not count, since the rollout lasts much longer.
bool MemoryPlan::has_running_step(size_t phase) const {
  return std::ranges::any_of(request_.phases, [&](const Phase& step) {
    const Need grads{step.stepped_role, State::kGradBuffers};
    return streams(step.stepped_role) && !defers_write_back(step.stepped_role) &&
           placements_[find(grads)].allowed[phase] && !request_.phases[phase].uses(grads) &&
           std::ranges::count(placements_[find(grads)].allowed, false) > 0;
  });
}

void MemoryPlan::keep_streamed_buckets() {
  for (size_t state = 0; state < placements_.size(); ++state) {
    const StateSize& size = request_.states[state];
    if (!size.streamed || size.offloaded) continue;
    while (placements_[state].kept < size.buckets.size()) {
      if (!attempt([&] { ++placements_[state].kept; })) break;
    }
  }
}

/// Keeps state on the device through each run of phases in which there is room for it.
void MemoryPlan::fill_gaps(State kind) {
  for (size_t state = 0; state < placements_.size(); ++state) {
    const StateSize& size = request_.states[state];
    if (size.what.state != kind || size.streamed || size.offloaded) continue;
    for (size_t last = 0; last < request_.phases.size(); ++last) {
      if (!placements_[state].allowed[last]) continue;
      attempt([&] {
        std::vector<bool>& allowed = placements_[state].allowed;
        for (size_t phase = after(last); !allowed[phase]; phase = after(phase)) {
          allowed[phase] = true;
        }
      });
    }
  }
}

void MemoryPlan::keep_always(size_t state) {
  placements_[state] = {std::vector<bool>(request_.phases.size(), true),
                        request_.states[state].buckets.size()};
}

/// State that the job wants offloaded must be away for some phase between any two uses.
bool MemoryPlan::may_extend(size_t state, size_t phase) const {
  const std::vector<bool>& allowed = placements_[state].allowed;
  return request_.states[state].offloaded != true || allowed[phase] || !allowed[after(phase)] ||
         !allowed[after(phase, -1)];
}

size_t MemoryPlan::after(size_t phase, int direction) const {
  const size_t count = request_.phases.size();
  return (phase + (direction > 0 ? 1 : count - 1)) % count;
}

}  // namespace ebb
