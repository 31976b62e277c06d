#include "trainer/run.h"

#include <chrono>

#include "core/cuda/runtime.h"
#include "core/durable_file.h"
#include "core/log.h"
#include "core/stop_signal.h"
#include "core/text.h"
#include "model/files/export.h"
#include "trainer/checkpoint/checkpoint.h"
#include "trainer/step_report.h"

namespace ebb {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace

Run::Run(Loop& loop, const RunContext& context, RunFolder* folder, int64_t done)
    : loop_(loop),
      context_(context),
      job_(context.job),
      peak_tflops_(peak_tflops(job_, context.site)),
      folder_(folder),
      done_(done) {
  if (done > 0) {
    restore_checkpoint(loop, context, done);
    log::info("resuming after step ", done);
  }
  if (folder_ == nullptr) return;
  folder_->begin(done);
  if (job_.train.tensorboard) events_.emplace(job_.output_dir / "tensorboard", done + 1);
  if (job_.train.timeline) {
    context.engine.record_into(
        &timeline_.emplace(job_.output_dir / "timeline.json", context.site.device));
  }
}

bool Run::all_steps() {
  enum Wish : int64_t { kGoOn, kSave, kStop };
  const StopSignal signal;
  const CheckpointJob& saving = job_.checkpoint;
  const Clock::time_point start = Clock::now();
  Clock::time_point saved = start;
  int64_t step = done_;
  for (bool stops = false; !stops && step < job_.train.steps;) {
    const Metrics metrics = one_step(++step);
    const double left = seconds_since(start) / static_cast<double>(step - done_) *
                        static_cast<double>(job_.train.steps - step);
    log::info(metrics.progress_line(job_.train.steps, left, job_.algorithm.is_rl()));
    if (!metrics.validation().empty()) log::info("validation: ", metrics.validation_line());

    const bool due = (saving.every > 0 && step % saving.every == 0) ||
                     (saving.minutes > 0 && seconds_since(saved) > 60 * saving.minutes) ||
                     (saving.final && step == job_.train.steps);
    const int64_t wish = context_.site.world.max(StopSignal::asked() ? kStop : due ? kSave : kGoOn);
    stops = wish == kStop;
    if (wish == kGoOn) continue;
    save(step);
    saved = Clock::now();
  }
  if (timeline_) timeline_->close();
  context_.engine.record_into(nullptr);
  if (step < job_.train.steps) {
    log::warning("stopped after step ", step, ", which is saved. The same command resumes");
    return false;
  }
  if (job_.train.export_policy) export_policy();
  if (folder_ != nullptr) folder_->mark_finished();
  return true;
}

void Run::save(int64_t step) {
  const Clock::time_point start = Clock::now();
  if (folder_ != nullptr) folder_->sync();
  save_checkpoint(loop_, context_, step);
  log::info("saved the checkpoint of step ", step, " in ", format_fixed(seconds_since(start), 1),
            " s");
}

Metrics Run::one_step(int64_t step) {
  const Site& site = context_.site;
  const Clock::time_point start = Clock::now();
  Metrics metrics;
  metrics.set("step", step);
  const bool profiled = folder_ != nullptr && job_.train.profile_step == step;
  Profiler profiler(site.device);
  context_.runner.profile_into(profiled ? &profiler : nullptr);
  const StepOutcome outcome = loop_.run_step(step, metrics);
  context_.runner.profile_into(nullptr);
  if (profiled) write_file(job_.output_dir / "profile.txt", profiler.table());
  PhaseReport phases = context_.runner.take_report();
  phases.device_peak_bytes = site.world.max(phases.device_peak_bytes);
  if (timeline_) timeline_->flush();
  record_costs({seconds_since(start), outcome.tokens, outcome.flops / site.world.size(),
                peak_tflops_, phases},
               metrics);
  if (site.device.is_cuda())
    metrics.set("memory/activation_peak_bytes", cuda::take_allocator_peak());

  const int64_t every = job_.validation.every;
  if (!job_.data.validation.empty() &&
      (step == job_.train.steps || (every > 0 && step % every == 0))) {
    validate(metrics);
  }
  if (folder_ != nullptr) folder_->append(metrics.json_line(), outcome.sample_lines);
  if (events_) events_->add_scalars(step, metrics.values());
  return metrics;
}

void Run::validate(Metrics& metrics) {
  const Clock::time_point start = Clock::now();
  loop_.validate(metrics);
  context_.runner.take_report();  // A step's figures are to compare with any other's.
  metrics.set("val/seconds", seconds_since(start));
}

/// Every rank takes part, because the weights may be spread over them all.
void Run::export_policy() {
  const Phase saving{"save", {{JobPhases::kPolicy, State::kWeights}}};
  context_.runner.schedule({saving});
  const auto scope = context_.runner.enter(saving);
  const Model& model = loop_.trained_roles().front()->model();
  const ModelSource& source = context_.inputs.policy;
  const auto publish = [&](const char* name, const std::function<void(const fs::path&)>& save) {
    const fs::path partial = job_.output_dir / concat(name, ".partial");
    save(partial);
    if (folder_ == nullptr) return;
    source.save_tokenizer(partial);
    publish_folder(partial, job_.output_dir / name);
    log::info("the ", name, " is in ", (job_.output_dir / name).string());
  };
  if (model.config().lora) {
    publish("adapter",
            [&](const fs::path& target) { save_adapter(model, job_.policy.path, target); });
  }
  if (job_.policy.lora.merge) {
    publish("policy", [&](const fs::path& target) {
      save_model(model, source.folder, target, {.shard_bytes = job_.train.export_shard_size});
    });
  }
}

}  // namespace ebb
