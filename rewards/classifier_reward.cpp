#include "rewards/classifier_reward.h"

#include "core/log.h"
#include "core/not_finite.h"
#include "data/chat/template_files.h"

namespace ebb {
namespace {

using Input = RewardJob::Input;

bool same_chat_template(const fs::path& reward_model, const ModelSource& policy) {
  const std::string own = TemplateFiles::read(reward_model).chat.text;
  if (policy.chat_template) return own == policy.chat_template->text;
  return ChatTemplate::exists_in(policy.folder) &&
         own == TemplateFiles::read(policy.folder).chat.text;
}

}  // namespace

ClassifierReward::ClassifierReward(const RewardJob& settings, const RewardSource& source,
                                   Role& role, const ScoredPolicy& policy, const JobRecord& record)
    : settings_(settings),
      source_(source),
      role_(role),
      policy_tokenizer_(policy.source.tokenizer),
      shares_vocabulary_(source.config.is_decoder() &&
                         source.tokenizer.same_vocabulary(policy_tokenizer_)) {
  const bool has_template = source.config.is_decoder() && ChatTemplate::exists_in(source.folder);
  const std::string key = settings.key + ".input";
  if (settings.input == Input::kIds && !shares_vocabulary_) {
    record.refuse(key, "the model is no decoder with the policy's vocabulary");
  }
  if (settings.input == Input::kChat && !has_template) {
    record.refuse(key, "the model is no decoder with a chat template");
  }
  const bool has_own_template =
      has_template && !(shares_vocabulary_ && same_chat_template(source.folder, policy.source));
  if (settings.input == Input::kChat || (settings.input == Input::kAuto && has_own_template)) {
    chat_template_ =
        with_context(record.locate(key), [&] { return ChatTemplate::load(source.folder); });
  }
  if (has_own_template && shares_vocabulary_ && settings.input != Input::kChat &&
      (settings.input == Input::kIds || policy.has_text_prompts)) {
    log::warning(settings.key, ": ", settings.path,
                 " has a chat template of its own, but it reads the policy's ids",
                 chat_template_ ? " where a prompt is plain text" : "", ". Set ", key,
                 " to chat to use that template");
  }
}

Tensor ClassifierReward::score(const TrajectoryBatch& batch) {
  const ScalarModel& model = role_.scalar_model();
  TrajectoryBatch inputs;
  std::vector<int64_t> scored;
  for (int64_t i = 0; i < batch.size(); ++i) {
    if (!settings_.applies_to(batch.records.at(i)->source)) continue;
    inputs.add_scored(model.needed_part(input_for(batch, i)));
    scored.push_back(i);
  }
  Tensor all = at::zeros({batch.size()}, at::kFloat);
  if (scored.empty()) return all;
  const Tensor scores =
      role_.column(inputs, [&](const Microbatch& /*microbatch*/, const Tensor& states) {
        return reward_of(model.scores(states));
      });
  if (!settings_.on_error && !scores.isfinite().all().item<bool>()) {
    throw detail::NotFinite(settings_.key, ": ", settings_.path,
                            " gave a score that is not a finite number, in ",
                            precision_name(model.dtype()));
  }
  return all.index_copy_(0, at::tensor(scored), scores);
}

bool ClassifierReward::reads_conversation(const Prompt& prompt) const {
  return chat_template_ &&
         (settings_.input == Input::kChat || !shares_vocabulary_ || prompt.content.is_array());
}

Tokens ClassifierReward::input_for(const TrajectoryBatch& batch, int64_t sample) const {
  const Prompt& prompt = *batch.records.at(sample);
  const int64_t limit = source_.config.max_positions;
  Tokens ids(batch.sequence(sample).begin(), batch.sequence(sample).end());
  if (reads_conversation(prompt)) {
    const Json messages = batch.episodes.empty() || batch.episodes[sample]->turns == 0
                              ? conversation_of(prompt, batch.response(sample))
                              : batch.episodes[sample]->messages;
    const std::string text = with_context(settings_.key, [&] {
      return chat_template_->render(messages, /*add_generation_prompt=*/false);
    });
    ids = source_.tokenizer.encode(text, /*add_special_tokens=*/false);
  } else if (!shares_vocabulary_) {
    return source_.tokenizer.encode_keeping_end(
        policy_tokenizer_.decode(ids, /*skip_special_tokens=*/true), limit);
  }
  return {ids.end() - std::min<int64_t>(limit, std::ssize(ids)), ids.end()};
}

Json ClassifierReward::conversation_of(const Prompt& prompt, TokenSpan response_ids) const {
  const auto message = [&](const char* role, TokenSpan ids) {
    return Json{{"role", role},
                {"content", policy_tokenizer_.decode(ids, /*skip_special_tokens=*/true)}};
  };
  Json messages =
      prompt.content.is_array() ? prompt.content : Json::array({message("user", prompt.tokens)});
  Json response = message("assistant", response_ids);
  Json& last = messages.back();
  if (last["role"] == "assistant" && last.value("content", Json()).is_string()) {
    // The policy continued a turn that the prompt had begun.
    last["content"] = last["content"].get<std::string>() + response["content"].get<std::string>();
  } else {
    messages.push_back(std::move(response));
  }
  return messages;
}

Tensor ClassifierReward::reward_of(const Tensor& logits) const {
  const bool several = logits.size(1) > 1;
  const bool raw = settings_.output == RewardJob::Output::kAuto
                       ? !several
                       : settings_.output == RewardJob::Output::kLogit;
  const Tensor outputs = raw ? logits : several ? logits.softmax(1) : logits.sigmoid();
  return (outputs.select(1, source_.label) - source_.mean) / source_.standard_deviation;
}

}  // namespace ebb
