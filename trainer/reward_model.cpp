#include "trainer/reward_model.h"

namespace ebb {

RewardModel::RewardModel(const RewardJob& settings, const RewardSource& source,
                         const Tokenizer& policy_tokenizer, const Stage& stage)
    : settings_(settings),
      source_(source),
      policy_tokenizer_(policy_tokenizer),
      reads_policy_tokens_(source.config.is_decoder() &&
                           source.tokenizer.same_vocabulary(policy_tokenizer)),
      model_(source.config, stage.site.options()),
      role_(settings.key, model_, source, stage) {}

Tensor RewardModel::score(const Experience& experience, const WorkDivision& division) const {
  const at::NoGradGuard no_grad;
  const Tensor own = at::zeros({experience.size()}, at::device(division.device).dtype(at::kFloat));
  for (const Indices& samples : division.own_part({0, experience.size()}, experience.lengths)) {
    std::vector<Tokens> inputs;
    for (const int64_t sample : samples) inputs.push_back(input_for(experience.sequence(sample)));
    own.index_copy_(0, upload(samples, division.device),
                    reward_of(model_.classify({inputs.begin(), inputs.end()})));
  }
  Tensor scores = division.world.sum(own);
  require(scores.isfinite().all().item<bool>(), settings_.key, ": ", settings_.path,
          " gave a score that is not a finite number, in ", precision_name(model_.dtype()));
  return scores;
}

Tokens RewardModel::input_for(TokenSpan sequence) const {
  const int64_t limit = source_.config.max_positions;
  if (reads_policy_tokens_)
    return {sequence.end() - std::min<int64_t>(limit, std::ssize(sequence)), sequence.end()};
  return source_.tokenizer.encode_keeping_end(
      policy_tokenizer_.decode(sequence, /*skip_special_tokens=*/true), limit);
}

Tensor RewardModel::reward_of(const Tensor& logits) const {
  const bool several = logits.size(1) > 1;
  const bool raw = settings_.output == RewardJob::Output::kAuto
                       ? !several
                       : settings_.output == RewardJob::Output::kLogit;
  return (raw ? logits : several ? logits.softmax(1) : logits.sigmoid()).select(1, source_.label);
}

}  // namespace ebb
