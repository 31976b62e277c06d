#include "trainer/planning/refusal.h"

#include "core/text.h"

namespace ebb {
namespace {

struct Shortfall {
  std::string key;      ///< The budget's setting.
  std::string subject;  ///< What needs the memory, with its verb.
  int64_t needed;
  int64_t budget;
  Machine enough;  ///< With that budget raised to what is needed.
};

Shortfall shortfall_of(const JobPlan& plan, const Job& job, const JobInputs& inputs) {
  const Machine& machine = plan.machine;
  const MemoryPlan& memory = plan.memory;
  const int64_t peak = memory.device_peak_bytes();
  Machine enough = machine;
  if (peak <= machine.device_budget) {
    enough.host_budget = memory.host_bytes() + (machine.device_is_host ? peak : 0);
    return {"memory.host_budget", "on the host, this machine's ranks need",
            machine.local_ranks * enough.host_budget, machine.local_ranks * machine.host_budget,
            enough};
  }
  Machine boundless_host = machine;
  boundless_host.host_budget = std::numeric_limits<int64_t>::max();
  const bool host_is_full =
      JobPlan::make(job, inputs, boundless_host).memory.device_peak_bytes() < peak;
  enough.device_budget = peak;
  return {"memory.device_budget",
          concat(host_is_full ? "with memory.host_budget used up, " : "", "the phase ",
                 memory.request().phases[memory.largest_phase()].name, " needs"),
          peak, machine.device_budget, enough};
}

/// Each single change that would make the job fit.
std::vector<std::string> remedies(const Job& job, const JobInputs& inputs, const Machine& machine) {
  std::vector<std::string> found;
  const auto consider = [&](const std::string& remedy,
                            const std::function<void(Job&, Machine&)>& change) {
    Job changed = job;
    Machine other = machine;
    change(changed, other);
    try {
      if (!JobPlan::make(changed, inputs, other).fits()) return false;
    } catch (const InputError&) {
      return false;  // The change conflicts with another of the job's settings.
    }
    found.push_back(remedy);
    return true;
  };
  consider("memory.offload=auto, without the models' own switches", [](Job& to, Machine&) {
    to.memory.offload = MemoryJob::Offload::kAuto;
    for (const RoleSpec& role : role_specs(to)) to.model(role.name).offloads.clear();
    for (RewardJob& reward : to.rewards) reward.offloads.clear();
  });
  consider("memory.overlap=true", [](Job& to, Machine&) { to.memory.overlap = true; });
  consider("train.microbatch_tokens=null",
           [](Job& to, Machine&) { to.train.microbatch_tokens.reset(); });
  consider("train.recompute=auto", [](Job& to, Machine&) { to.train.recompute.reset(); });
  consider("rollout.cache_tokens=null", [](Job& to, Machine&) { to.rollout.cache_tokens.reset(); });
  consider("train.precision=bf16", [](Job&, Machine& on) { on.dtype = at::kBFloat16; });
  consider("train.accumulate_allreduce_grads_in_fp32=false",
           [](Job& to, Machine&) { to.train.accumulate_allreduce_grads_in_fp32 = false; });
  consider("parallel.sharding=optimizer",
           [](Job& to, Machine&) { to.parallel.sharding = ParallelJob::Sharding::kOptimizer; });
  consider("parallel.sharding=full",
           [](Job& to, Machine&) { to.parallel.sharding = ParallelJob::Sharding::kFull; });
  for (const int times : {2, 4, 8}) {
    if (consider(concat(times, " times as many such machines"), [&](Job& to, Machine& on) {
          to.parallel.data.reset();
          on.ranks *= times;
        })) {
      break;
    }
  }
  return found;
}

}  // namespace

void require_fit(const JobPlan& plan, const Job& job, const JobInputs& inputs) {
  if (plan.fits()) return;
  const Shortfall lack = shortfall_of(plan, job, inputs);
  std::vector<std::string> ways = remedies(job, inputs, plan.machine);
  if (JobPlan::make(job, inputs, lack.enough).fits()) {
    ways.push_back(
        concat(lack.key, "=", divide_up(lack.needed, mebibytes(1)), "MiB, if there is that much"));
  }
  const std::string advice = ways.empty() ? "No single setting makes it fit"
                                          : "Any of these makes it fit: " + join(ways, "; ");
  job.record.refuse(lack.key, concat(lack.subject, " ", format_bytes(lack.needed), ", which is ",
                                     format_bytes(lack.needed - lack.budget), " more than the ",
                                     format_bytes(lack.budget), " that there is. ", advice));
}

}  // namespace ebb
