#include "trainer/planning/refusal.h"

#include "core/text.h"
#include "trainer/planning/remedies.h"
#include "trainer/planning/report.h"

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

}  // namespace

void require_fit(const JobPlan& plan, const Job& job, const JobInputs& inputs) {
  if (plan.fits()) return;
  const Shortfall lack = shortfall_of(plan, job, inputs);
  std::vector<detail::Remedy> remedies = detail::find_remedies(job, inputs, plan.machine);
  if (const JobPlan raised = JobPlan::make(job, inputs, lack.enough); raised.fits()) {
    remedies.push_back(
        {concat(lack.key, "=", divide_up(lack.needed, mebibytes(1)), "MiB, if there is that much"),
         raised.expected_step_seconds});
  }
  std::ranges::stable_sort(remedies, {}, &detail::Remedy::step_seconds);
  std::vector<std::string> ways;
  ways.reserve(remedies.size());
  for (const auto& [settings, seconds] : remedies) {
    ways.push_back(concat(settings, " (", detail::format_seconds(seconds), " a step)"));
  }
  const std::string advice =
      ways.empty() ? "None of the usual remedies makes it fit, alone or in pairs"
                   : "Any of these makes it fit, the fastest first: " + join(ways, "; ");
  job.record.refuse(lack.key, concat(lack.subject, " ", format_bytes(lack.needed), ", which is ",
                                     format_bytes(lack.needed - lack.budget), " more than the ",
                                     format_bytes(lack.budget), " that there is. ", advice));
}

}  // namespace ebb
