#include "trainer/rewards/reward_set.h"

#include "core/log.h"
#include "core/not_finite.h"

namespace ebb {
namespace {

RewardQuery query_for(const TextReward& reward, const Sample& sample, const Tokenizer& tokenizer,
                      detail::ResponseDecoder& decoder) {
  RewardQuery query{.response = decoder.decode(sample.response, sample.prompt->label),
                    .label = sample.prompt->label,
                    .columns = sample.prompt->columns};
  if (!reward.reads_prompts()) return query;
  Tokens whole = sample.prompt->tokens;
  whole.insert(whole.end(), sample.response.begin(), sample.response.end());
  query.prompt = tokenizer.decode(sample.prompt->tokens, /*skip_special_tokens=*/false);
  query.whole = tokenizer.decode(whole, /*skip_special_tokens=*/false);
  return query;
}

/// Notes the failure of `work`, which is an InputError or a `Failure`, for the next `stop.check()`.
template <typename Failure, typename Work>
void note_failure(detail::JobStop& stop, const Work& work) {
  try {
    work();
  } catch (const InputError& error) {
    stop.fail(detail::Stopped::Cause::kBadRewardInput, error);
  } catch (const Failure& error) {
    stop.fail(detail::Stopped::Cause::kFailedReward, error);
  }
}

/// Reports the samples that got the reward's `on_error`. A step may score several rounds.
void report_failures(const RewardJob& settings, int64_t failed, const std::string& example,
                     const std::string& name, Metrics& metrics) {
  const std::string metric = name + "/failed_samples";
  metrics.set(metric, metrics.values().value(metric, int64_t{0}) + failed);
  if (failed == 0) return;
  log::warning(settings.key, ".on_error: ", failed, failed == 1 ? " sample gets " : " samples get ",
               *settings.on_error, ". The first failure: ", example);
}

}  // namespace

RewardSet::RewardSet(const RunContext& context)
    : context_(context), judges_(context.job.rewards.size()) {
  for (size_t i = 0; i < judges_.size(); ++i) {
    const RewardJob& settings = context.job.rewards[i];
    if (!settings.text) {
      judges_[i].model =
          std::make_unique<ModelReward>(settings, *context.inputs.rewards[i], context);
    } else if (context.grid.world.rank() == 0) {
      judges_[i].text = make_text_reward(*settings.text, context.job.record.locate(settings.key));
      const ModelSource& policy = context.inputs.policy;
      judges_[i].decoder = std::make_unique<detail::ResponseDecoder>(
          *settings.text, settings.special_tokens, policy.tokenizer, policy.config.stop_tokens,
          settings.key);
    }
  }
}

void RewardSet::score(Samples& samples, const std::string& prefix, Metrics& metrics) {
  const Tensor total = at::zeros({std::ssize(samples)}, at::kFloat);
  for (size_t i = 0; i < judges_.size(); ++i) {
    const RewardJob& settings = context_.job.rewards[i];
    const std::string name = prefix + settings.name;
    const auto scope = context_.runner.enter(context_.phases.rewards[i]);
    const Tensor scores = judges_[i].model ? score_model(i, samples, name, metrics)
                                           : score_text(i, samples, name, metrics);
    total.add_(scores, settings.weight);
    metrics.average(name, scores.mean(at::kDouble).item<double>());
    const std::vector<float> values = to_vector<float>(scores);
    for (size_t each = 0; each < samples.size(); ++each)
      samples[each].rewards.push_back(values[each]);
  }
  if (!total.isfinite().all().item<bool>()) {  // Every rank has the same sum.
    note_failure<Error>(*context_.stop,
                        [] { throw Error("the rewards' weighted sum is not a finite number"); });
    context_.stop->check();
  }
  const std::vector<float> scores = to_vector<float>(total);
  for (size_t each = 0; each < samples.size(); ++each) samples[each].score = scores[each];
  metrics.average(prefix + "mean", total.mean(at::kDouble).item<double>());
  metrics.average(prefix + "std", total.std(/*unbiased=*/false).item<double>());
}

Tensor RewardSet::score_model(size_t index, const Samples& samples, const std::string& name,
                              Metrics& metrics) const {
  const RewardJob& settings = context_.job.rewards[index];
  Tensor scores;
  note_failure<detail::NotFinite>(*context_.stop,
                                  [&] { scores = judges_[index].model->score(samples); });
  if (!scores.defined()) context_.stop->check();  // These failures come on every rank alike.
  if (!settings.on_error) return scores;
  const Tensor failed = scores.isfinite().logical_not();
  report_failures(settings, failed.sum().item<int64_t>(), "the score is not a finite number", name,
                  metrics);
  return scores.masked_fill(failed, *settings.on_error);
}

Tensor RewardSet::score_text(size_t index, const Samples& samples, const std::string& name,
                             Metrics& metrics) const {
  const RewardJob& settings = context_.job.rewards[index];
  TextScores scores{std::vector<double>(samples.size())};
  if (TextReward* reward = judges_[index].text.get()) {
    std::vector<RewardQuery> queries;
    queries.reserve(samples.size());
    for (const Sample& sample : samples)
      queries.push_back(
          query_for(*reward, sample, context_.inputs.policy.tokenizer, *judges_[index].decoder));
    note_failure<Error>(*context_.stop, [&] {
      scores = settings.on_error ? reward->score_what_it_can(queries) : reward->score(queries);
    });
    for (const auto& [extra, mean] : scores.extras) metrics.average(name + "/" + extra, mean);
    if (settings.on_error) {
      for (const auto& [sample, failure] : scores.failures)
        scores.rewards[sample] = *settings.on_error;
      report_failures(settings, std::ssize(scores.failures),
                      scores.failures.empty() ? "" : scores.failures.begin()->second, name,
                      metrics);
    }
  }
  context_.stop->check();
  return context_.grid.world.sum(at::tensor(scores.rewards).to(at::kFloat));
}

}  // namespace ebb
