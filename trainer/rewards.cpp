#include "trainer/rewards.h"

#include "model/scalar_model.h"

namespace ebb {

namespace {

/// 0 for a response of the target's length in characters, and less the further it is from that.
class LengthReward : public Reward {
 public:
  LengthReward(int64_t target, Tokenizer tokenizer)
      : target_(target), tokenizer_(std::move(tokenizer)) {}

  Tensor score(const Experience& experience, const WorkDivision& /*division*/) const override {
    std::vector<float> scores(experience.size());
    for (int64_t sample = 0; sample < experience.size(); ++sample) {
      const std::string text =
          tokenizer_.decode(experience.response(sample), /*skip_special_tokens=*/true);
      const int64_t characters =
          std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
      scores[sample] = static_cast<float>(-std::abs(characters - target_)) /
                       static_cast<float>(std::max<int64_t>(target_, 1));
    }
    return at::tensor(scores);
  }

 private:
  int64_t target_;
  Tokenizer tokenizer_;
};

/// A classifier that scores each prompt together with its response.
class RewardModel : public Reward {
 public:
  RewardModel(const RewardJob& settings, const RewardSource& source,
              const Tokenizer& policy_tokenizer, const Stage& stage)
      : settings_(settings),
        source_(source),
        policy_tokenizer_(policy_tokenizer),
        reads_policy_tokens_(source.config.is_decoder() &&
                             source.tokenizer.same_vocabulary(policy_tokenizer)),
        model_(source.config, stage.site.options()),
        role_(settings.key, model_, source, stage) {}

  Tensor score(const Experience& experience, const WorkDivision& division) const override;

 private:
  /// The policy's own ids if the model can read them, and otherwise their text, tokenized anew. A
  /// sequence that is too long loses its start.
  Tokens input_for(TokenSpan sequence) const;

  Tensor reward_of(const Tensor& logits) const;

  const RewardJob& settings_;
  const RewardSource& source_;
  Tokenizer policy_tokenizer_;
  bool reads_policy_tokens_;
  ScalarModel model_;
  FrozenRole role_;
};

Tensor RewardModel::score(const Experience& experience, const WorkDivision& division) const {
  const at::NoGradGuard no_grad;
  const Tensor own = at::zeros({experience.size()}, at::device(division.device).dtype(at::kFloat));
  for (const Indices& samples :
       division.own_part(experience, {0, experience.size()}, /*share_prompts=*/false)) {
    std::vector<Tokens> inputs;
    std::vector<int64_t> lengths;
    for (const int64_t sample : samples) {
      lengths.push_back(std::ssize(inputs.emplace_back(input_for(experience.sequence(sample)))));
    }
    // Another tokenizer may make more tokens of the text than the policy's did.
    std::vector<Tensor> logits;
    for (const Indices& part :
         cut_by_tokens(all_indices(std::ssize(inputs)), lengths, division.microbatch_tokens)) {
      logits.push_back(
          model_.classify({inputs.begin() + part.front(), inputs.begin() + part.back() + 1}));
    }
    own.index_copy_(0, upload(samples, division.device), reward_of(at::cat(logits)));
  }
  Tensor scores = division.world.sum(own);
  require(scores.isfinite().all().item<bool>(), settings_.key, ": ", settings_.path,
          " gave a score that is not a finite number, in ", precision_name(model_.dtype()));
  return scores;
}

Tokens RewardModel::input_for(TokenSpan sequence) const {
  const int64_t limit = source_.config.max_positions;
  if (reads_policy_tokens_) {
    return {sequence.end() - std::min<int64_t>(limit, std::ssize(sequence)), sequence.end()};
  }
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

}  // namespace

std::unique_ptr<Reward> make_reward(size_t index, const JobInputs& inputs, const Stage& stage) {
  const RewardJob& settings = stage.job.rewards[index];
  if (settings.target_length) {
    return std::make_unique<LengthReward>(*settings.target_length, inputs.policy.tokenizer);
  }
  return std::make_unique<RewardModel>(settings, *inputs.rewards[index], inputs.policy.tokenizer,
                                       stage);
}

}  // namespace ebb
