#include "trainer/train.h"

#include <ATen/Parallel.h>

#include <chrono>

#include "core/log.h"
#include "core/text.h"
#include "memory/backends.h"
#include "model/files/weights.h"
#include "parallel/rendezvous.h"
#include "trainer/ppo/ppo.h"
#include "trainer/run_folder.h"

namespace ebb {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

std::string sample_lines(const Experience& experience, int64_t step, int64_t count,
                         const Tokenizer& tokenizer) {
  std::string lines;
  for (int64_t sample = 0; sample < std::min(count, experience.size()); ++sample) {
    const TokenSpan prompt = experience.prompt(sample);
    const TokenSpan response = experience.response(sample);
    const Json line = {{"step", step},
                       {"prompt", tokenizer.decode(prompt, /*skip_special_tokens=*/false)},
                       {"response", tokenizer.decode(response, /*skip_special_tokens=*/true)},
                       {"reward", experience.scores[sample].item<float>()},
                       {"prompt_ids", Tokens(prompt.begin(), prompt.end())},
                       {"response_ids", Tokens(response.begin(), response.end())}};
    lines += line.dump() + "\n";
  }
  return lines;
}

void record_costs(const Experience& experience, const PhaseReport& report, double seconds,
                  Metrics& metrics) {
  metrics.set("rollout/response_tokens", static_cast<double>(experience.response_tokens()) /
                                             static_cast<double>(experience.size()));
  metrics.set("tokens_per_second", static_cast<double>(experience.tokens.size()) / seconds);
  metrics.set("time/step", seconds);
  for (const auto& [phase, phase_seconds] : report.seconds)
    metrics.set("time/" + phase, phase_seconds);
  metrics.set("time/memory_wait", report.memory_wait_seconds);
  metrics.set("memory/device_peak_bytes", report.device_peak_bytes);
  metrics.set("memory/host_bytes", report.host_bytes);
  metrics.set("memory/moved_bytes", report.moved_bytes);
}

void run_steps(Ppo& ppo, const ModelSource& policy, const Stage& stage) {
  const Job& job = stage.job;
  std::optional<RunFolder> folder;
  if (stage.site.world.rank() == 0) folder.emplace(job);
  const RunFolder::Writer write_policy = [&](const fs::path& target) {
    save_model(ppo.policy(), policy.folder, target);
    policy.tokenizer.save(target);
  };
  // Every rank enters it, because bringing the weights back may take them all.
  const Phase saving{"save", {{PpoPhases::kPolicy, State::kWeights}}};

  const Clock::time_point run_start = Clock::now();
  for (int64_t step = 1; step <= job.train.steps; ++step) {
    const Clock::time_point start = Clock::now();
    Metrics metrics;
    metrics.set("step", step);
    const Experience experience = ppo.run_step(step, metrics);
    if (folder)
      folder->append_samples(
          sample_lines(experience, step, job.train.logged_samples, policy.tokenizer));
    if (job.checkpoint.every > 0 && step % job.checkpoint.every == 0) {
      stage.runner.schedule({saving});
      const auto scope = stage.runner.enter(saving);
      if (folder) folder->save_checkpoint(step, write_policy);
    }
    const PhaseReport report = stage.runner.take_report();
    record_costs(experience, report, seconds_since(start), metrics);
    if (folder) folder->append_metrics(metrics.json_line());
    const double left = seconds_since(run_start) / static_cast<double>(step) *
                        static_cast<double>(job.train.steps - step);
    log::info(metrics.progress_line(job.train.steps, left));
  }

  if (!job.train.export_policy) return;
  stage.runner.schedule({saving});
  const auto scope = stage.runner.enter(saving);
  if (folder) folder->save_policy(write_policy);
  log::info("the policy is in ", (job.output_dir / "policy").string());
}

}  // namespace

void train(const Job& job, const Site& site) {
  if (job.memory.backend != "auto") {
    with_context(job.record.locate("memory.backend"),
                 [&] { find_memory_backend(job.memory.backend); });
  }
  const bool has_work = site.world.rank() != 0 || !RunFolder::is_finished(job);
  if (site.world.min(has_work ? 1 : 0) == 0)
    return log::info(job.output_dir.string(), " holds this job, finished; nothing to do");

  JobInputs inputs = JobInputs::open(job);
  Footprint footprint(job, inputs, site);
  PpoPhases phases(job, inputs, site.dtype, footprint);
  MemoryPlan plan = footprint.plan(phases.all());
  log::info("PPO on ", inputs.prompts.size(), " prompts: ", site.world.size(), " x ",
            device_name(site.device), ", ", precision_name(site.dtype), ". Memory of each rank:\n",
            join(plan.table(), "\n"));

  CopyEngine engine(site.device);
  PhaseRunner runner(engine, std::move(plan));
  const Stage stage{job, site, engine, runner};
  Ppo ppo(std::move(phases), inputs, stage);
  run_steps(ppo, inputs.policy, stage);
  site.world.barrier();  // A rank that left early could end the others' connections.
}

void train(const Job& job, const Placement& placement) {
  log::set_rank(placement.rank, placement.world_size);
  if (placement.local_size > 1 && !environment_variable("OMP_NUM_THREADS")) {
    at::set_num_threads(std::max(1, at::get_num_threads() / placement.local_size));
  }
  const at::Device device = with_context(
      job.record.locate("device"), [&] { return open_device(job.device, placement.local_rank); });
  train(job, Site{.device = device,
                  .dtype = precision_dtype(job.train.precision, device),
                  .world = join_world(placement, device,
                                      std::chrono::seconds(job.parallel.timeout_seconds)),
                  .local_ranks = placement.local_size});
}

}  // namespace ebb
