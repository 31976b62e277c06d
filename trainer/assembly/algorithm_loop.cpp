#include "trainer/assembly/algorithm_loop.h"

#include "algorithms/rollout_statistics.h"

namespace ebb {
namespace {

using detail::kPartialRollouts;
using detail::kPromptsTaken;

bool keeps_partial_rollouts(const Job& job) {
  return job.algorithm.is_rl() && job.rollout.partial.enabled;
}

void add_episode(const TrajectoryBatch& batch, int64_t sample, Json& line) {
  const EpisodeSummary& episode = *batch.episodes[sample];
  line["rewards"]["environment"] = episode.reward;
  line["episode"] = episode.id;
  line["messages"] = episode.messages;
  line["prompt_messages"] = episode.prompt_messages;
  line["loss_mask"] = std::vector<int>(batch.loss_mask.begin() + batch.offsets[sample],
                                       batch.loss_mask.begin() + batch.offsets[sample + 1]);
  if (!episode.failure.empty()) line["error"] = episode.failure;
}

std::string lines_of(const TrajectoryBatch& batch, const Indices& samples, int64_t step,
                     const Job& job, const Tokenizer& tokenizer) {
  const auto listed = [](TokenSpan ids) { return Tokens(ids.begin(), ids.end()); };
  std::string lines;
  for (const int64_t i : samples) {
    Json rewards = Json::object();
    for (size_t each = 0; !batch.rewards.empty() && each < job.rewards.size(); ++each) {
      if (!job.rewards[each].applies_to(batch.records[i]->source)) continue;
      rewards[job.rewards[each].name] = batch.rewards[i][each];
    }
    Json line = {{"step", step},
                 {"prompt", tokenizer.decode(batch.prompt(i), /*skip_special_tokens=*/false)},
                 {"response", tokenizer.decode(batch.response(i), /*skip_special_tokens=*/true)},
                 {"finish_reason", finish_reason_name(batch.finish_reasons[i])},
                 {"label", batch.records[i]->label},
                 {"reward", batch.scores.empty() ? 0.0F : batch.scores[i]},
                 {"rewards", rewards},
                 {"prompt_ids", listed(batch.prompt(i))},
                 {"response_ids", listed(batch.response(i))}};
    if (const std::string& name = batch.records[i]->source_name; !name.empty())
      line["source"] = name;
    if (!batch.episodes.empty()) add_episode(batch, i, line);
    lines += line.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
  }
  return lines;
}

Indices first_of_each_source(const TrajectoryBatch& batch, int64_t count) {
  Indices samples;
  std::map<std::string, int64_t> seen;
  for (int64_t i = 0; i < std::ssize(batch.records); ++i) {
    if (seen[batch.records[i]->source_name]++ < count) samples.push_back(i);
  }
  return samples;
}

}  // namespace

AlgorithmLoop::AlgorithmLoop(const RunningJob& running)
    : running_(running), parts_(running.job, running.inputs, detail::role_options(running)) {
  parts_.materialize(running);
}

StepOutcome AlgorithmLoop::run_step(int64_t step, Metrics& metrics) {
  take_flops();  // Those of a validation are not the step's.
  TrajectoryBatch batch;
  run_stages(parts_.stages(step), running_.runtime.runner, batch, metrics);
  detail::report_sources(batch, "", std::nullopt, metrics);
  return {std::ssize(batch.tokens), take_flops(),
          sample_lines(batch, step, running_.job, running_.inputs.policy.tokenizer)};
}

void AlgorithmLoop::validate_after(int64_t step, Metrics& metrics) {
  TrajectoryBatch batch;
  run_stages(parts_.validation_stages(step), running_.runtime.runner, batch, metrics);
  detail::report_sources(batch, "val/", running_.job.validation.pass_threshold, metrics);
  validation_lines_ =
      lines_of(batch, first_of_each_source(batch, running_.job.validation.logged_samples), step,
               running_.job, running_.inputs.policy.tokenizer);
}

Json AlgorithmLoop::state() const {
  Json state = Json::object();
  if (running_.job.algorithm.is_rl()) state[kPromptsTaken] = parts_.examples().prompts_taken();
  if (keeps_partial_rollouts(running_.job)) {
    state[kPartialRollouts] = parts_.episodes()->save(parts_.examples().train().prompts);
  }
  state.update(parts_.algorithm().state());
  return state;
}

void AlgorithmLoop::restore(const Json& state) {
  if (running_.job.algorithm.is_rl()) parts_.examples().prompts_taken() = state.at(kPromptsTaken);
  if (keeps_partial_rollouts(running_.job)) {
    parts_.episodes()->restore(state.at(kPartialRollouts), parts_.examples().train().prompts);
  }
  parts_.algorithm().restore(state);
}

std::vector<Role*> AlgorithmLoop::trained_roles() {
  std::vector<Role*> trained;
  for (Role& role : parts_.roles()) {
    if (role.is_trained()) trained.push_back(&role);
  }
  return trained;
}

double AlgorithmLoop::take_flops() {
  double flops = 0;
  for (Role& role : parts_.roles()) flops += role.take_flops();
  return flops;
}

std::string sample_lines(const TrajectoryBatch& batch, int64_t step, const Job& job,
                         const Tokenizer& tokenizer) {
  return lines_of(batch, all_indices(std::min(job.train.logged_samples, std::ssize(batch.records))),
                  step, job, tokenizer);
}

}  // namespace ebb
