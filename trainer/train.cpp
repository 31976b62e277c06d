#include "trainer/train.h"

#include <ATen/Parallel.h>

#include "core/log.h"
#include "core/text.h"
#include "parallel/deadline.h"
#include "parallel/nccl.h"
#include "parallel/rendezvous.h"
#include "parallel/stop_relay.h"
#include "parallel/watchdog.h"
#include "trainer/checkpoint/resumption.h"
#include "trainer/offline/offline_loop.h"
#include "trainer/plan/refusal.h"
#include "trainer/plan/report.h"
#include "trainer/rl/loop.h"
#include "trainer/run.h"

namespace ebb {
namespace {

/// Plans the job, loads its roles, and hands them to `work`.
void with_loop(const Job& job, const Site& site, const Resumption& start,
               const std::function<void(Loop&, const RunContext&)>& work) {
  const JobInputs inputs = start.open_inputs(job, site.world);
  const JobPlan plan = start.plan(job, inputs, Machine::of(job, site));
  require_fit(plan, job, inputs);
  log::info((job.evaluates ? inputs.data.validation : inputs.data.train).size(),
            job.algorithm.is_rl() ? " prompts" : " examples", ", on ", site.world.size(), " x ",
            device_name(site.device), ". ", plan_as_text(plan));
  if (site.device.is_cuda()) cuda::limit_allocator(plan.allocator_limit());

  const RankGrid grid = RankGrid::over(site.world, plan.layout.shape);
  const JobPhases phases(job, plan.layout.needs_inference_copy());
  CopyEngine engine(site.device, plan.machine.host_budget);
  std::optional<StateWindow> window;
  if (plan.memory.window_bytes() > 0) window.emplace(engine, plan.sizes.window_piece_elements);
  PhaseRunner runner(engine, plan.memory);
  const RunContext context{job,    inputs,     site,   plan.layout, grid,
                           phases, plan.sizes, engine, runner,      window ? &*window : nullptr};
  const std::unique_ptr<Loop> loop =
      job.algorithm.is_rl() ? std::make_unique<RlLoop>(context) : make_offline_loop(context);
  work(*loop, context);
  site.world.barrier();  // A rank that left early could end the others' connections.
}

Site open_site(const Job& job, const detail::Rendezvous& rendezvous) {
  const detail::ResourceShare& share = rendezvous.share();
  if (share.ranks_on_host > 1 && !environment_variable("OMP_NUM_THREADS")) {
    at::set_num_threads(share.threads);
  }
  log::debug("ranks on this machine: ", share.ranks_on_host, "; on this GPU: ", share.ranks_on_gpu,
             "; intra-op threads: ", at::get_num_threads());
  const at::Device device =
      with_context(job.record.locate("device"), [&] { return open_device(job.device, share.gpu); });
  return {.device = device,
          .dtype = precision_dtype(job.train.precision, device),
          .world = rendezvous.connect(device, detail::kBackendTimeout),
          .local_ranks = share.ranks_on_host,
          .ranks_on_device = share.ranks_on_gpu};
}

void on_site(const Job& job, const Placement& placement,
             const std::function<void(const Site&)>& work) {
  log::set_rank(placement.rank, placement.world_size);
  const std::chrono::seconds timeout(job.parallel.timeout_seconds);
  const detail::Rendezvous rendezvous(
      placement, timeout, job.device == "cpu" ? std::vector<std::string>() : detail::gpu_uuids());
  Watchdog watchdog(placement, timeout, rendezvous.store());
  const Site site = open_site(job, rendezvous);
  watchdog.watch_device(site.device);
  {
    std::optional<detail::StopRelay> relay;
    if (!job.evaluates) relay.emplace(placement, rendezvous.store());
    work(site);
  }
  watchdog.finish(site.world);
}

}  // namespace

bool train(const Job& job, const Site& site) {
  std::optional<RunFolder> folder;
  if (site.world.rank() == 0) folder.emplace(job);
  if (site.world.max(folder && folder->is_finished() ? 1 : 0) == 1) {
    log::info(job.output_dir.string(), " holds this job, finished; nothing to do");
    return true;
  }
  const Resumption start = Resumption::find(job, site.world);
  if (start.step() == 0 && folder && folder->holds_run()) {
    log::warning(job.output_dir.string(), " has no checkpoint, so its run starts again");
  }
  bool finished = false;
  with_loop(job, site, start, [&](Loop& loop, const RunContext& context) {
    finished = Run(loop, context, folder ? &*folder : nullptr, start.step()).all_steps();
  });
  return finished;
}

bool train(const Job& job, const Placement& placement) {
  bool finished = false;
  std::exception_ptr failure;
  on_site(job, placement, [&](const Site& site) {
    try {
      finished = train(job, site);
    } catch (const detail::Stopped&) {
      failure = std::current_exception();  // All ranks have it, so they can still part in order.
    }
  });
  if (failure) std::rethrow_exception(failure);
  return finished;
}

void evaluate(Job job, const std::string& model, const Placement& placement, std::ostream& out) {
  job.evaluates = true;
  job.evaluated_model = model;
  on_site(job, placement, [&](const Site& site) {
    with_loop(job, site, {}, [&](Loop& loop, const RunContext& context) {
      Metrics metrics;
      metrics.set("val/examples", context.inputs.data.validation.size());
      loop.validate(metrics);
      // Names come from servers and programs, so their control characters must stay escaped.
      const std::string figures = metrics.validation().dump(-1, ' ', /*ensure_ascii=*/true);
      if (placement.rank == 0) out << figures << '\n' << std::flush;
    });
  });
}

void print_plan(const Job& job, int ranks, bool as_json, std::ostream& out) {
  const JobInputs inputs = JobInputs::open(job, /*for_planning=*/true, ExampleStorage::kMapped);
  const JobPlan plan = JobPlan::make(job, inputs, Machine::imagined(job, ranks));
  out << (as_json ? plan_as_json(plan).dump() : plan_as_text(plan)) << '\n';
  require_fit(plan, job, inputs);
}

}  // namespace ebb
