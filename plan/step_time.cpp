#include "plan/step_time.h"

#include <cmath>
#include <numeric>

#include "memory/prefetch_room.h"

namespace ebb::detail {
namespace {

// Even a hidden copy costs this share of its time, so that the plan with less traffic wins a tie.
constexpr double kHiddenCopyCost = 0.02;

double real(int64_t count) { return static_cast<double>(count); }

double excess(double seconds, double hidden) { return std::max(seconds - hidden, 0.0); }

/// The role of the phase's first need of one of these kinds. It is empty if there is none.
std::string role_with(const Phase& phase, std::initializer_list<State> kinds) {
  const auto need = std::ranges::find_first_of(phase.needs, kinds, {}, &Need::state);
  return need != phase.needs.end() ? need->role : "";
}

std::string trained_in(const Phase& phase) {
  return phase.stepped_role.empty() ? role_with(phase, {State::kGradBuffers}) : "";
}

std::string scored_in(const Phase& phase) {
  if (phase.brief || !role_with(phase, {State::kGradBuffers, State::kKvCache}).empty()) return "";
  return role_with(phase, {State::kWeights, State::kLayerWindow});
}

}  // namespace

StepTime::StepTime(Roles& roles, const Workload& workload)
    : workload_(workload), compute_(roles, workload) {
  for (const Role& role : roles) {
    roles_[role.name()] = {compute_.forward_seconds(role), compute_.training_seconds(role)};
  }
}

/// The gradients that are streamed belong to neighbouring layers, so only those layers' compute can
/// hide them.
StepTime::StreamingCost StepTime::training_cost(const std::string& role, const PassChoice& choice,
                                                const LayerTraffic& traffic,
                                                bool prefetches) const {
  const DeviceRates& rates = compute_.rates();
  const double microbatches =
      std::ceil(compute_.own_tokens() / real(workload_.minibatches) / real(choice.tokens));
  const double waves_each = std::ceil(microbatches / real(std::max<int64_t>(choice.wave, 1)));
  const double waves = waves_each * real(workload_.minibatches);
  const double forward = roles_.at(role).forward / waves;
  const double backward =
      roles_.at(role).training / waves - (choice.recompute == Recompute::kFull ? 0 : forward);
  const double weights = real(traffic.weights);
  const double grads_out = real(traffic.grads);
  const double grads_in = grads_out * (waves_each - 1) / waves_each;
  const double activations = real(choice.activation_store_bytes) * microbatches / waves_each /
                             real(std::max<int64_t>(choice.wave, 1));
  const auto copy_seconds = [&](double in, double out) {
    return std::max(std::max(in, out) / rates.pcie, (in + out) / (2 * rates.pcie_duplex));
  };
  const double share = traffic.grad_share;
  const double going = copy_seconds(weights, activations);
  const double with_grads = copy_seconds((weights + activations) * share + grads_in, grads_out);
  const double without_grads = copy_seconds((weights + activations) * (1 - share), 0);
  const double all = going + with_grads + without_grads;
  const double stall = !prefetches ? all
                                   : excess(going, forward) + excess(with_grads, backward * share) +
                                         excess(without_grads, backward * (1 - share)) +
                                         2 * real(traffic.unhidden) / rates.pcie;
  return {waves * (stall + kHiddenCopyCost * all), waves * 2 * weights,
          waves * (grads_in + grads_out), waves * 2 * activations};
}

double StepTime::streaming_slowdown(const PassChoice& choice, const Traffic& traffic,
                                    bool prefetches) const {
  return training_cost(kPolicyRole, choice, traffic.at(kPolicyRole), prefetches).seconds /
         roles_.at(kPolicyRole).training;
}

/// Its seconds are those of a scoring phase. Those of training are part of the slowdown.
StepTime::StreamingCost StepTime::phase_cost(const MemoryPlan& plan, const Phase& phase,
                                             const PassChoice& choice, const RunSizes& sizes,
                                             const Traffic& traffic) const {
  if (const std::string& role = phase.stepped_role; !role.empty()) {
    // The gradients are read once for their norm, and once for the update.
    return {0, 2 * real(traffic.at(role).trained_weights), 2 * real(traffic.at(role).grads)};
  }
  if (const std::string role = trained_in(phase); !role.empty()) {
    StreamingCost cost = training_cost(role, choice, traffic.at(role), /*prefetches=*/true);
    cost.seconds = 0;
    return cost;
  }
  const std::string role = scored_in(phase);
  if (role.empty()) return {};
  const double waves =
      std::ceil(compute_.own_tokens() /
                real(sizes.scoring_tokens * std::max<int64_t>(sizes.scoring_wave_microbatches, 1)));
  const double bytes = waves * real(traffic.at(role).weights);
  const double copies = bytes / compute_.rates().pcie;
  const double hidden = plan.layer_streaming(role).prefetches ? roles_.at(role).forward : 0;
  const double unhidden =
      waves * real(std::min(traffic.at(role).unhidden, traffic.at(role).weights));
  return {excess(copies, hidden) + kHiddenCopyCost * copies + unhidden / compute_.rates().pcie,
          bytes};
}

std::map<std::string, int64_t> StepTime::streamed_bytes(const MemoryPlan& plan,
                                                        const PassChoice& choice,
                                                        const RunSizes& sizes,
                                                        const Traffic& traffic) const {
  std::map<std::string, int64_t> bytes;
  for (const Phase& phase : plan.request().phases) {
    bytes[phase.name] =
        static_cast<int64_t>(phase_cost(plan, phase, choice, sizes, traffic).bytes());
  }
  return bytes;
}

double StepTime::phase_seconds(const Phase& phase, double slowdown, const RunSizes& sizes) const {
  if (!role_with(phase, {State::kKvCache}).empty()) return compute_.rollout_seconds(sizes);
  if (const std::string role = trained_in(phase); !role.empty()) {
    return real(workload_.epochs) * roles_.at(role).training * slowdown;
  }
  const std::string role = scored_in(phase);
  return role.empty() ? 0 : roles_.at(role).forward;
}

double StepTime::compute_seconds(const std::vector<Phase>& phases, double slowdown,
                                 const RunSizes& sizes) const {
  double seconds = 0;
  for (const Phase& phase : phases) seconds += phase_seconds(phase, slowdown, sizes);
  return seconds;
}

/// The wait for whole states that come in for a phase, less the earlier phases that they have.
double StepTime::arrival_wait(const MemoryPlan& plan, size_t phase,
                              const std::vector<double>& seconds) const {
  const PlanRequest& request = plan.request();
  const size_t count = request.phases.size();
  double wait = 0;
  for (size_t state = 0; state < request.states.size(); ++state) {
    const StateSize& size = request.states[state];
    if (size.streamed || size.always_stored_bytes > 0 || !request.phases[phase].uses(size.what)) {
      continue;
    }
    double hidden = 0;
    size_t before = (phase + count - 1) % count;
    for (; plan.may_be_present(state, before) && !request.phases[before].uses(size.what);
         before = (before + count - 1) % count) {
      hidden += seconds[before];
    }
    if (plan.may_be_present(state, before)) continue;
    const double copy = real(plan.host_bytes(state)) / compute_.rates().pcie +
                        real(plan.disk_bytes(state)) / compute_.rates().disk;
    // State that the step has changed also has to go out.
    const bool of_step = request.phases[phase].stepped_role == size.what.role;
    wait += of_step ? 2 * updates() * copy : excess(copy, hidden);
  }
  return wait;
}

/// For how long moments come in beside the last backward pass. With full recomputation, that pass
/// has little to free.
double StepTime::prefetch_seconds(const std::string& role, const PassChoice& choice) const {
  if (choice.recompute == Recompute::kFull) return 0;
  const RoleSeconds& whole = roles_.at(role);
  const double share =
      std::min(real(choice.tokens) / compute_.own_tokens(), 1 / real(workload_.minibatches));
  return std::min(share * (whole.training - whole.forward),
                  real(prefetch_room(choice.bytes)) / compute_.rates().pcie);
}

/// The time of an optimizer's steps, less the phases under which the last of them runs on.
double StepTime::step_wait(const MemoryPlan& plan, size_t phase, const std::vector<double>& seconds,
                           const LayerTraffic& traffic, const PassChoice& choice) const {
  const PlanRequest& request = plan.request();
  const DeviceRates& rates = compute_.rates();
  const std::string& role = request.phases[phase].stepped_role;
  double on_device = 0, on_host = 0, on_disk = 0;
  size_t grads = 0;
  for (size_t state = 0; state < request.states.size(); ++state) {
    const StateSize& size = request.states[state];
    if (size.what.role != role || size.what.state == State::kLayerWindow) continue;
    if (size.what.state == State::kGradBuffers) grads = state;
    if (size.what.state != State::kWeights) on_device += real(plan.device_bytes(state, phase));
    if (!size.streamed) continue;
    on_host += real(plan.host_bytes(state));
    on_disk += real(plan.disk_bytes(state));
  }
  const double out = on_host + real(traffic.trained_weights);
  const double in = out + real(traffic.grads);
  const double one_way = in / rates.pcie;
  const double others =
      real(traffic.grads) / rates.pcie + 2 * on_disk / rates.disk + 2.5 * on_device / rates.memory;
  const double step = others + std::max(one_way, (in + out) / (2 * rates.pcie_duplex));
  if (plan.defers_write_back(role)) {
    return (updates() - 1) * step + others + excess(one_way, prefetch_seconds(role, choice));
  }
  double hidden = 0;
  const size_t count = request.phases.size();
  for (size_t next = (phase + 1) % count;
       plan.streams(role) && plan.may_be_present(grads, next) &&
       std::ranges::count(request.phases[next].needs, role, &Need::role) == 0;
       next = (next + 1) % count) {
    hidden += seconds[next];
  }
  return (updates() - 1) * step + excess(step, hidden);
}

double StepTime::seconds(const MemoryPlan& plan, const PassChoice& choice, const RunSizes& sizes,
                         const Traffic& traffic) const {
  const std::vector<Phase>& phases = plan.request().phases;
  std::vector<double> seconds;
  for (const Phase& phase : phases) {
    const StreamingCost cost = phase_cost(plan, phase, choice, sizes, traffic);
    const std::string role = role_with(phase, {State::kLayerWindow});
    const auto is_on_disk = [&](State state) { return plan.buckets_on_disk({role, state}) > 0; };
    const bool weights_on_disk =
        is_on_disk(State::kWeights) || plan.layer_streaming(role).from_files;
    const double from_disk = (weights_on_disk ? cost.weight_bytes : 0) +
                             (is_on_disk(State::kGradBuffers) ? cost.grad_bytes : 0);
    seconds.push_back(phase_seconds(phase, choice.slowdown, sizes) + cost.seconds +
                      from_disk / compute_.rates().disk);
  }
  double total = std::reduce(seconds.begin(), seconds.end());
  for (size_t phase = 0; phase < phases.size(); ++phase) {
    total += arrival_wait(plan, phase, seconds);
    const std::string& role = phases[phase].stepped_role;
    if (!role.empty()) total += step_wait(plan, phase, seconds, traffic.at(role), choice);
  }
  return total;
}

}  // namespace ebb::detail
