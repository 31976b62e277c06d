#include "trainer/rewards/model_reward.h"

#include "core/log.h"
#include "core/not_finite.h"
#include "data/chat/template_files.h"

namespace ebb {
namespace {

using Input = RewardJob::Input;

bool same_chat_template(const fs::path& judge, const ModelSource& policy) {
  const std::string own = TemplateFiles::read(judge).chat.text;
  if (policy.chat_template) return own == policy.chat_template->text;
  return ChatTemplate::exists_in(policy.folder) &&
         own == TemplateFiles::read(policy.folder).chat.text;
}

bool has_text_prompts(const JobData& data) {
  const auto is_text = [](const Prompt& prompt) { return prompt.content.is_string(); };
  return std::ranges::any_of(data.train.prompts, is_text) ||
         std::ranges::any_of(data.validation.prompts, is_text);
}

}  // namespace

ModelReward::ModelReward(const RewardJob& settings, const RewardSource& source,
                         const RunContext& context)
    : settings_(settings),
      source_(source),
      policy_tokenizer_(context.inputs.policy.tokenizer),
      shares_vocabulary_(source.config.is_decoder() &&
                         source.tokenizer.same_vocabulary(policy_tokenizer_)),
      cast_(settings.key, source, context) {
  const bool has_template = source.config.is_decoder() && ChatTemplate::exists_in(source.folder);
  const std::string key = settings.key + ".input";
  if (settings.input == Input::kIds && !shares_vocabulary_) {
    context.job.record.refuse(key, "the model is no decoder with the policy's vocabulary");
  }
  if (settings.input == Input::kChat && !has_template) {
    context.job.record.refuse(key, "the model is no decoder with a chat template");
  }
  const bool has_own_template =
      has_template &&
      !(shares_vocabulary_ && same_chat_template(source.folder, context.inputs.policy));
  if (settings.input == Input::kChat || (settings.input == Input::kAuto && has_own_template)) {
    chat_template_ = with_context(context.job.record.locate(key),
                                  [&] { return ChatTemplate::load(source.folder); });
  }
  if (has_own_template && shares_vocabulary_ && settings.input != Input::kChat &&
      (settings.input == Input::kIds || has_text_prompts(context.inputs.data))) {
    log::warning(settings.key, ": ", settings.path,
                 " has a chat template of its own, but it reads the policy's ids",
                 chat_template_ ? " where a prompt is plain text" : "", ". Set ", key,
                 " to chat to use that template");
  }
}

Tensor ModelReward::score(const Samples& samples) {
  Experience inputs;
  for (const Sample& sample : samples)
    inputs.add_scored(cast_.model.needed_part(input_for(sample)));
  Tensor scores = cast_.role.column(inputs, [&](const Microbatch& /*batch*/, const Tensor& states) {
    return reward_of(cast_.model.scores(states));
  });
  if (!settings_.on_error && !scores.isfinite().all().item<bool>()) {
    throw detail::NotFinite(settings_.key, ": ", settings_.path,
                            " gave a score that is not a finite number, in ",
                            precision_name(cast_.model.dtype()));
  }
  return scores;
}

bool ModelReward::reads_conversation(const Sample& sample) const {
  return chat_template_ && (settings_.input == Input::kChat || !shares_vocabulary_ ||
                            sample.prompt->content.is_array());
}

Tokens ModelReward::input_for(const Sample& sample) const {
  const int64_t limit = source_.config.max_positions;
  Tokens ids = sample.prompt->tokens;
  ids.insert(ids.end(), sample.response.begin(), sample.response.end());
  if (reads_conversation(sample)) {
    ids = source_.tokenizer.encode(conversation_of(sample), /*add_special_tokens=*/false);
  } else if (!shares_vocabulary_) {
    return source_.tokenizer.encode_keeping_end(
        policy_tokenizer_.decode(ids, /*skip_special_tokens=*/true), limit);
  }
  return {ids.end() - std::min<int64_t>(limit, std::ssize(ids)), ids.end()};
}

std::string ModelReward::conversation_of(const Sample& sample) const {
  const auto message = [&](const char* role, const Tokens& ids) {
    return Json{{"role", role},
                {"content", policy_tokenizer_.decode(ids, /*skip_special_tokens=*/true)}};
  };
  const Prompt& prompt = *sample.prompt;
  Json messages =
      prompt.content.is_array() ? prompt.content : Json::array({message("user", prompt.tokens)});
  Json response = message("assistant", sample.response);
  Json& last = messages.back();
  if (last["role"] == "assistant" && last.value("content", Json()).is_string()) {
    // The policy continued a turn that the prompt had begun.
    last["content"] = last["content"].get<std::string>() + response["content"].get<std::string>();
  } else {
    messages.push_back(std::move(response));
  }
  return with_context(settings_.key, [&] {
    return chat_template_->render(messages, /*add_generation_prompt=*/false);
  });
}

Tensor ModelReward::reward_of(const Tensor& logits) const {
  const bool several = logits.size(1) > 1;
  const bool raw = settings_.output == RewardJob::Output::kAuto
                       ? !several
                       : settings_.output == RewardJob::Output::kLogit;
  const Tensor outputs = raw ? logits : several ? logits.softmax(1) : logits.sigmoid();
  return (outputs.select(1, source_.label) - source_.mean) / source_.standard_deviation;
}

}  // namespace ebb
