#include "trainer/run/run.h"

#include <chrono>

#include "core/cuda/runtime.h"
#include "core/durable_file.h"
#include "core/log.h"
#include "core/step_progress.h"
#include "core/stop_signal.h"
#include "core/text.h"
#include "trainer/checkpoint/best.h"
#include "trainer/checkpoint/parent_run.h"
#include "trainer/checkpoint/pruning.h"
#include "trainer/checkpoint/run_state.h"
#include "trainer/run/divergence.h"
#include "trainer/run/export_policy.h"
#include "trainer/run/step_report.h"

namespace ebb {
namespace {

using Clock = std::chrono::steady_clock;
using detail::Stopped;
using Outcome = detail::Trackers::Outcome;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace

Run::Run(Loop& loop, const RunningJob& running, RunFolder* folder, int64_t done,
         const detail::ParentRun* parent)
    : loop_(loop),
      running_(running),
      job_(running.job),
      peak_tflops_(peak_tflops(job_, running.device_context)),
      folder_(folder),
      resumed_step_(done),
      validates_start_(job_.validation.at_start &&
                       (parent != nullptr ? parent->changes_validation() : done == 0)),
      step_(done),
      saved_step_(done),
      saver_(loop, running) {
  if (parent != nullptr) {
    detail::restore_from_parent(loop, running, *parent);
    log::info("going on from ", parent->checkpoint().string());
  } else if (done > 0) {
    restore_checkpoint(loop, running, done);
    log::info("resuming after step ", done);
  }
  loop_state_ = loop.state();
  if (folder_ == nullptr) return;
  folder_->begin(parent != nullptr ? 0 : done);
  if (parent != nullptr) folder_->set_parent(parent->description());
  const int64_t first_step = validates_start_ ? done : done + 1;
  if (job_.train.tensorboard) events_.emplace(job_.output_dir / "tensorboard", first_step);
  trackers_.emplace(job_.trackers, job_.record, job_.output_dir);
  if (job_.train.timeline) {
    running.runtime.engine.record_into(
        &timeline_.emplace(job_.output_dir / "timeline.json", running.device_context.device));
  }
}

bool Run::all_steps() {
  const StopSignal signal;
  try {
    validates_start_ ? validate_start() : make_up_validation();
    train_to_the_end();
    finish();
  } catch (const Stopped& stopped) {
    return end_early(stopped);
  }
  return true;
}

void Run::train_to_the_end() {
  enum Wish : int64_t { kGoOn, kSave, kStop };
  const CheckpointJob& saving = job_.checkpoint;
  if (folder_ != nullptr) best_merit_ = detail::mark_best_checkpoint(job_.output_dir, saving);
  if (saving.every > 0 && step_ + saving.every < job_.train.steps) saver_.reserve();
  start_ = Clock::now();
  Clock::time_point saved = start_;
  while (step_ < job_.train.steps) {
    const bool is_best = is_new_best(one_step());
    const bool last = step_ == job_.train.steps;
    const bool due = (saving.every > 0 && step_ % saving.every == 0) ||
                     (saving.minutes > 0 && seconds_since(saved) > 60 * saving.minutes) ||
                     (saving.final && last) || is_best;
    const int64_t wish = running_.world().max(StopSignal::asked() ? kStop : due ? kSave : kGoOn);
    if (wish == kStop && !last) {
      running_.runtime.stop->allow(true);
      running_.runtime.stop->check();
    }
    if (wish != kGoOn && sound_) {
      save(/*in_background=*/!last);
      saved = Clock::now();
    } else if (!saver_.is_busy() && folder_ != nullptr && saved_step_ > resumed_step_) {
      // This step may have proven the newest checkpoint, which frees the one that was spared.
      prune(detail::last_proven_checkpoint(loop_, running_));
    }
  }
}

/// Only rank 0 decides, because ranks differ in their times.
bool Run::is_new_best(const Metrics& metrics) {
  const std::optional<std::string>& name = job_.checkpoint.best_metric;
  if (folder_ == nullptr || !name || !sound_ ||
      (name->starts_with("val/") && metrics.validation().empty()))
    return false;
  if (!std::exchange(looked_for_best_metric_, true) && !metrics.values().contains(*name)) {
    std::vector<std::string> names;
    for (const auto& item : metrics.values().items()) {
      if (item.key().starts_with("val/") == name->starts_with("val/")) names.push_back(item.key());
    }
    log::warning(job_.record.locate("checkpoint.best_metric"), ": step ", step_, " has no metric ",
                 *name, ", so the best is not saved. It has ", join(names));
  }
  const std::optional<double> merit = detail::merit_of(metrics.values(), job_.checkpoint);
  if (merit <= best_merit_) return false;
  best_merit_ = merit;
  log::info("step ", step_, " is the best so far by ", *name);
  return true;
}

Metrics Run::one_step() {
  std::string sample_lines;
  Metrics metrics = train_step(sample_lines);
  ++step_;
  loop_state_ = loop_.state();
  const auto report = [&] {
    record(metrics, sample_lines);
    const double left = seconds_since(start_) / static_cast<double>(step_ - resumed_step_) *
                        static_cast<double>(job_.train.steps - step_);
    log::info(metrics.progress_line(job_.train.steps, left, job_.algorithm.is_rl(),
                                    job_.algorithm.registered || job_.has_reference()));
    if (!metrics.validation().empty()) log::info("validation: ", metrics.validation_line());
  };
  try {
    detail::require_few_skipped_updates(loop_, job_.train.max_skipped_updates);
    sound_ = detail::weights_are_sound(loop_, running_);
    if (validation_is_due()) validate(metrics);
  } catch (const Stopped&) {
    report();  // The step is whole. A resumed run adds the validation to its metrics.
    throw;
  }
  report();
  return metrics;
}

Metrics Run::train_step(std::string& sample_lines) {
  const DeviceContext& device_context = running_.device_context;
  const int64_t step = step_ + 1;
  const Clock::time_point start = Clock::now();
  Metrics metrics;
  metrics.set("step", step);
  const detail::StepProgress progress(concat("step ", step, "/", job_.train.steps));
  const bool profiled = folder_ != nullptr && job_.train.profile_step == step;
  Profiler profiler(device_context.device);
  running_.runtime.runner.profile_into(profiled ? &profiler : nullptr);
  running_.runtime.stop->allow(true);
  StepOutcome outcome = loop_.run_step(step, metrics);
  running_.runtime.stop->allow(false);
  running_.runtime.runner.profile_into(nullptr);
  if (profiled) write_file(job_.output_dir / "profile.txt", profiler.table());
  PhaseReport phases = running_.runtime.runner.take_report();
  phases.device_peak_bytes = device_context.world.max(phases.device_peak_bytes);
  if (timeline_) timeline_->flush();
  record_costs({seconds_since(start), outcome.tokens, outcome.flops / device_context.world.size(),
                peak_tflops_, phases},
               metrics);
  if (device_context.device.is_cuda())
    metrics.set("memory/activation_peak_bytes", cuda::take_allocator_peak());
  sample_lines = std::move(outcome.sample_lines);
  return metrics;
}

bool Run::validation_is_due() const {
  const int64_t every = job_.validation.every;
  return job_.data.has_validation() && step_ > 0 &&
         (step_ == job_.train.steps || (every > 0 && step_ % every == 0));
}

/// A validation that is abandoned leaves `metrics` as they were.
void Run::validate(Metrics& metrics) {
  const Clock::time_point start = Clock::now();
  Metrics extended = metrics;
  const detail::StepProgress progress("validation");
  running_.runtime.stop->allow(true);
  loop_.validate_after(step_, extended);
  running_.runtime.stop->allow(false);
  running_.runtime.runner.take_report();  // A step's figures are to compare with any other's.
  extended.set("val/seconds", seconds_since(start));
  metrics = std::move(extended);
  if (folder_ != nullptr) folder_->append_validation_samples(loop_.validation_sample_lines());
}

void Run::validate_start() {
  Metrics metrics;
  metrics.set("step", step_);
  validate(metrics);
  record(metrics, "");
  log::info("validation before training: ", metrics.validation_line());
}

void Run::record(const Metrics& metrics, const std::string& sample_lines) {
  if (folder_ != nullptr) folder_->append(metrics.json_line(), sample_lines);
  if (trackers_) trackers_->notify();
  if (events_) events_->add_scalars(step_, metrics.values());
}

/// Runs the validation of the step that the run resumes after, if that was interrupted or failed.
void Run::make_up_validation() {
  if (!validation_is_due()) return;
  const bool missing = folder_ != nullptr && folder_->lacks_validation(step_);
  if (running_.world().max(missing ? 1 : 0) == 0) return;
  Metrics metrics;
  validate(metrics);
  if (folder_ != nullptr) folder_->add_to_last_metrics(metrics.values());
  if (trackers_) trackers_->notify();
  if (events_) events_->add_scalars(step_, metrics.values());
  log::info("validation: ", metrics.validation_line());
}

void Run::save(bool in_background) {
  if (folder_ != nullptr) folder_->sync();
  saver_.save(step_, in_background);
  saved_step_ = step_;
}

void Run::prune(int64_t spared) const {
  detail::prune_checkpoints(job_.output_dir, job_.checkpoint.keep, spared);
}

void Run::close_timeline() {
  if (timeline_) timeline_->close();
  running_.runtime.engine.record_into(nullptr);
  timeline_.reset();
}

/// Signals no longer stop the job here: what is left is as short as a save.
void Run::finish() {
  saver_.wait();
  close_timeline();
  if (step_ > 0) detail::require_sound_result(loop_, running_);
  if (job_.train.export_policy) detail::export_policy(loop_, running_, step_);
  if (folder_ == nullptr) return;
  if (saved_step_ == step_) prune(/*spared=*/0);
  folder_->mark_finished();
  trackers_->finish(Outcome::kFinished);
}

bool Run::end_early(const Stopped& stopped) {
  running_.runtime.stop->allow(false);
  running_.runtime.runner.profile_into(nullptr);
  StopSignal::acknowledge();
  saver_.wait();
  running_.runtime.engine.check_disk();  // A failed read can look like divergence.
  loop_.restore(loop_state_);

  std::string message;
  if (stopped.cause() == Stopped::Cause::kDivergence) {
    const int64_t proven = running_.world().max(
        folder_ != nullptr ? detail::last_proven_checkpoint(loop_, running_) : 0);
    if (folder_ != nullptr) folder_->mark_diverged(proven);
    message = concat("the run has diverged after step ", step_, ": ", stopped.what(),
                     ". Nothing is exported. ", detail::advice_after_divergence(running_, proven));
  } else {
    if (sound_ && step_ > saved_step_) save(/*in_background=*/false);
    const std::string state =
        !sound_      ? concat("Step ", step_, " is not saved, as its outputs are not finite")
        : step_ == 0 ? "No step was whole yet, so there is nothing to save"
                     : concat("Step ", step_, " is saved");
    message = stopped.cause() == Stopped::Cause::kSignal
                  ? concat("stopped by ", stopped.what(), ". ", state, ". The same command resumes")
                  : concat(stopped.what(), ". ", state, ". The same command resumes: mend the ",
                           job_.rollout.has_episodes ? "reward, environment or agent" : "reward",
                           " first, or set its on_error "
                           "to the score that a failing sample gets");
  }
  close_timeline();

  const bool failed = stopped.cause() != Stopped::Cause::kSignal;
  StopSignal::acknowledge();
  if (folder_ != nullptr) log::write(failed ? log::Level::kError : log::Level::kWarning, message);
  if (trackers_) trackers_->finish(failed ? Outcome::kFailed : Outcome::kStopped);
  running_.world().barrier();  // A launcher ends all ranks as soon as one of them exits.
  if (failed) throw Stopped(stopped.cause(), message);
  return false;
}

}  // namespace ebb
