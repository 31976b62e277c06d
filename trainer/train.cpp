#include "trainer/train.h"

#include <ATen/Parallel.h>

#include <chrono>

#include "core/log.h"
#include "core/text.h"
#include "model/files/weights.h"
#include "parallel/rendezvous.h"
#include "trainer/plan/refusal.h"
#include "trainer/plan/report.h"
#include "trainer/rl/loop.h"
#include "trainer/run_folder.h"
#include "trainer/step_report.h"

namespace ebb {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// Runs a job's steps, and on rank 0 keeps its output folder.
class Run {
 public:
  Run(RlLoop& loop, const ModelSource& policy, const Stage& stage)
      : loop_(loop),
        policy_(policy),
        stage_(stage),
        job_(stage.job),
        peak_tflops_(peak_tflops(job_, stage.site)) {
    if (stage.site.world.rank() != 0) return;
    folder_.emplace(job_);
    if (job_.train.timeline) {
      stage.engine.record_into(&timeline_.emplace(folder_->timeline_path(), stage.site.device));
    }
  }

  ~Run() { stage_.engine.record_into(nullptr); }
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  void all_steps() {
    const Clock::time_point start = Clock::now();
    for (int64_t step = 1; step <= job_.train.steps; ++step) {
      const Metrics metrics = one_step(step);
      const double left = seconds_since(start) / static_cast<double>(step) *
                          static_cast<double>(job_.train.steps - step);
      log::info(metrics.progress_line(job_.train.steps, left));
    }
    if (timeline_) timeline_->close();
    stage_.engine.record_into(nullptr);
    if (!job_.train.export_policy) return;
    save([&](const RunFolder::Writer& write) { folder_->save_policy(write); });
    log::info("the policy is in ", (job_.output_dir / "policy").string());
  }

 private:
  Metrics one_step(int64_t step) {
    const Clock::time_point start = Clock::now();
    Metrics metrics;
    metrics.set("step", step);
    const bool profiled = folder_ && job_.train.profile_step == step;
    Profiler profiler(stage_.site.device);
    stage_.runner.profile_into(profiled ? &profiler : nullptr);
    const Experience experience = loop_.run_step(step, metrics);
    stage_.runner.profile_into(nullptr);
    if (profiled) write_file(folder_->profile_path(), profiler.table());
    if (folder_) {
      folder_->append_samples(
          sample_lines(experience, step, job_.train.logged_samples, policy_.tokenizer));
    }
    if (job_.checkpoint.every > 0 && step % job_.checkpoint.every == 0) {
      save([&](const RunFolder::Writer& write) { folder_->save_checkpoint(step, write); });
    }
    const PhaseReport phases = stage_.runner.take_report();
    if (timeline_) timeline_->flush();
    record_costs(experience,
                 {seconds_since(start), loop_.flops(experience, step) / stage_.site.world.size(),
                  peak_tflops_, phases},
                 metrics);
    if (stage_.site.device.is_cuda()) {
      metrics.set("memory/activation_peak_bytes", cuda::take_allocator_peak());
    }
    if (folder_) folder_->append_metrics(metrics.json_line());
    return metrics;
  }

  /// Every rank enters the phase, because bringing the weights back may take them all.
  void save(const std::function<void(const RunFolder::Writer&)>& publish) {
    const Phase saving{"save", {{RlPhases::kPolicy, State::kWeights}}};
    stage_.runner.schedule({saving});
    const auto scope = stage_.runner.enter(saving);
    if (!folder_) return;
    publish([&](const fs::path& target) {
      save_model(loop_.policy(), policy_.folder, target);
      policy_.tokenizer.save(target);
    });
  }

  RlLoop& loop_;
  const ModelSource& policy_;
  const Stage& stage_;
  const Job& job_;
  std::optional<double> peak_tflops_;
  std::optional<RunFolder> folder_;
  std::optional<Timeline> timeline_;
};

}  // namespace

void train(const Job& job, const Site& site) {
  const bool has_work = site.world.rank() != 0 || !RunFolder::is_finished(job);
  if (site.world.min(has_work ? 1 : 0) == 0) {
    return log::info(job.output_dir.string(), " holds this job, finished; nothing to do");
  }

  JobInputs inputs = JobInputs::open(job);
  const JobPlan plan = JobPlan::make(job, inputs, Machine::of(job, site));
  require_fit(plan, job, inputs);
  log::info(inputs.prompts.size(), " prompts, on ", site.world.size(), " x ",
            device_name(site.device), ". ", plan_as_text(plan));
  if (site.device.is_cuda()) cuda::limit_allocator(plan.allocator_limit());

  CopyEngine engine(site.device, plan.machine.host_budget);
  std::optional<StateWindow> window;
  if (plan.memory.window_bytes() > 0) window.emplace(engine, plan.sizes.window_piece_elements);
  PhaseRunner runner(engine, plan.memory);
  const Stage stage{job, site, engine, runner, plan.sizes, window ? &*window : nullptr};
  RlLoop loop(inputs, stage);
  Run(loop, inputs.policy, stage).all_steps();
  site.world.barrier();  // A rank that left early could end the others' connections.
}

void train(const Job& job, const Placement& placement) {
  log::set_rank(placement.rank, placement.world_size);
  if (placement.local_size > 1 && !environment_variable("OMP_NUM_THREADS")) {
    at::set_num_threads(std::max(1, at::get_num_threads() / placement.local_size));
  }
  const at::Device device = with_context(
      job.record.locate("device"), [&] { return open_device(job.device, placement.local_rank); });
  const bool may_share = device.is_cuda() && !placement.launcher_binds_gpus;
  train(job,
        Site{.device = device,
             .dtype = precision_dtype(job.train.precision, device),
             .world =
                 join_world(placement, device, std::chrono::seconds(job.parallel.timeout_seconds)),
             .local_ranks = placement.local_size,
             .ranks_on_device =
                 may_share ? static_cast<int>(divide_up(placement.local_size, cuda::device_count()))
                           : 1});
}

void print_plan(const Job& job, int ranks, bool as_json, std::ostream& out) {
  const JobInputs inputs = JobInputs::open(job, /*for_planning=*/true);
  const JobPlan plan = JobPlan::make(job, inputs, Machine::imagined(job, ranks));
  out << (as_json ? plan_as_json(plan).dump() : plan_as_text(plan)) << '\n';
  require_fit(plan, job, inputs);
}

}  // namespace ebb
