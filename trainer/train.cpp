#include "trainer/train.h"

#include <ATen/Parallel.h>

#include "core/disk_tier.h"
#include "core/log.h"
#include "core/text.h"
#include "parallel/deadline.h"
#include "parallel/nccl.h"
#include "parallel/rendezvous.h"
#include "parallel/stop_relay.h"
#include "parallel/watchdog.h"
#include "trainer/assembly/algorithm_loop.h"
#include "trainer/checkpoint/model_paths.h"
#include "trainer/checkpoint/resume.h"
#include "trainer/inputs/job_numerics.h"
#include "trainer/planning/refusal.h"
#include "trainer/planning/report.h"
#include "trainer/run/run.h"

namespace ebb {
namespace {

/// Plans the job, loads its roles, and hands them to `work`.
void with_loop(const Job& job, const DeviceContext& device_context, const Resumption& start,
               const JobInputs& inputs, const std::function<void(Loop&, const RunningJob&)>& work) {
  const JobPlan plan = start.plan(job, inputs, Machine::of(job, device_context));
  require_fit(plan, job, inputs);
  detail::warn_of_slow_numerics(job, inputs, plan.machine.device);
  log::info((job.evaluates ? inputs.data.validation : inputs.data.train).size(),
            job.algorithm.is_rl() ? " prompts" : " examples", ", on ", device_context.world.size(),
            " x ", device_name(device_context.device), ". The job ", plan_as_text(plan));
  if (device_context.device.is_cuda()) cuda::limit_allocator(plan.allocator_limit());

  const RankGrid grid = RankGrid::over(device_context.world, plan.layout.shape);
  CopyEngine engine(device_context.device, plan.machine.host_budget);
  if (plan.memory.uses_disk()) {
    engine.open_disk({job.memory.disk_path, std::chrono::seconds(job.parallel.timeout_seconds),
                      plan.memory.request().disk_staging_bytes});
  }
  std::optional<StateWindow> window;
  if (plan.memory.window_bytes() > 0) window.emplace(engine, plan.sizes.window_piece_elements);
  PhaseRunner runner(engine, plan.memory);
  const RoleRuntime runtime{plan.sizes, engine, runner, window ? &*window : nullptr,
                            std::make_shared<detail::JobStop>(device_context.world)};
  const RunningJob running{job, inputs, device_context, plan.layout, grid, runtime};
  AlgorithmLoop loop(running);
  work(loop, running);
  device_context.world.barrier();  // A rank that left early could end the others' connections.
}

DeviceContext open_device_context(const Job& job, const detail::Rendezvous& rendezvous) {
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

void with_device_context(const Job& job, const Placement& placement,
                         const std::function<void(const DeviceContext&)>& work) {
  log::set_rank(placement.rank, placement.world_size);
  const std::chrono::seconds timeout(job.parallel.timeout_seconds);
  const detail::Rendezvous rendezvous(
      placement, timeout, job.device == "cpu" ? std::vector<std::string>() : detail::gpu_uuids());
  Watchdog watchdog(placement, timeout, rendezvous.store());
  const DeviceContext device_context = open_device_context(job, rendezvous);
  watchdog.watch_device(device_context.device);
  {
    std::optional<detail::StopRelay> relay;
    if (!job.evaluates) relay.emplace(placement, rendezvous.store());
    work(device_context);
  }
  watchdog.finish(device_context.world);
}

bool is_finished(const Job& job, const std::optional<RunFolder>& folder, const Group& world) {
  if (world.max(folder && folder->is_finished() ? 1 : 0) == 0) return false;
  log::info(job.output_dir.string(), " holds this job, finished; nothing to do");
  return true;
}

}  // namespace

bool train(const Job& given, const DeviceContext& device_context) {
  const Group& world = device_context.world;
  Job job = given;
  std::optional<RunFolder> folder;
  if (world.rank() == 0) folder.emplace(job);
  if (!job.train.data_epochs && is_finished(job, folder, world)) return true;
  const Resumption start = Resumption::find(job, world);
  start.resolve_models(job, world);
  const JobInputs inputs = start.open_inputs(job, world);
  if (job.train.data_epochs) {
    job.train.steps = inputs.steps(job);
    if (folder) folder->inspect();
    if (is_finished(job, folder, world)) return true;
  }
  if ((start.step() == 0 || start.parent() != nullptr) && folder && folder->holds_run()) {
    log::warning(job.output_dir.string(), " has no checkpoint, so its run starts again");
  }
  bool finished = false;
  with_loop(job, device_context, start, inputs, [&](Loop& loop, const RunningJob& running) {
    finished =
        Run(loop, running, folder ? &*folder : nullptr, start.step(), start.parent()).all_steps();
  });
  return finished;
}

bool train(const Job& job, const Placement& placement) {
  bool finished = false;
  std::exception_ptr failure;
  with_device_context(job, placement, [&](const DeviceContext& device_context) {
    try {
      finished = train(job, device_context);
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
  with_device_context(job, placement, [&](const DeviceContext& device_context) {
    detail::ModelPaths paths(detail::ModelPaths::Use::kEvaluation);
    paths.resolve(job, device_context.world);
    const JobInputs inputs = Resumption().open_inputs(job, device_context.world);
    with_loop(job, device_context, {}, inputs, [&](Loop& loop, const RunningJob& running) {
      Metrics metrics;
      metrics.set("val/examples", running.inputs.data.validation.size());
      loop.validate(metrics);
      // Names come from servers and programs, so their control characters must stay escaped.
      const std::string figures = metrics.validation().dump(-1, ' ', /*ensure_ascii=*/true);
      if (placement.rank == 0) out << figures << '\n' << std::flush;
    });
  });
}

void print_plan(const Job& given, int ranks, bool as_json, std::ostream& out) {
  Job job = given;
  detail::ModelPaths paths(detail::ModelPaths::Use::kPlan);
  paths.resolve(job);
  const JobInputs inputs = JobInputs::open(job, /*for_planning=*/true, ExampleStorage::kMapped);
  job.train.steps = inputs.steps(job);
  if (job.train.data_epochs && inputs.data.train.size() > 0 && job.checkpoint.resume_from.empty())
    log::info("train.data_epochs takes ", job.train.steps, " steps");
  const JobPlan plan = JobPlan::make(job, inputs, Machine::assumed(job, ranks));
  detail::warn_of_slow_numerics(job, inputs, plan.machine.device);
  out << (as_json ? plan_as_json(plan).dump() : plan_as_text(plan)) << '\n';
  require_fit(plan, job, inputs);
}

}  // namespace ebb
