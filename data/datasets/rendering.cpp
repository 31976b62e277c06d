#include "data/datasets/rendering.h"

#include "core/error.h"
#include "data/datasets/coverage.h"
#include "data/datasets/json_values.h"
#include "data/datasets/messages.h"
#include "data/datasets/reasoning.h"
#include "data/datasets/template_forms.h"

namespace ebb::detail {
namespace {

using namespace datasets;

constexpr size_t kNowhere = std::string::npos;
const std::string kPrefillMark = "@ebb-prefill@";

}  // namespace

bool is_trained(const Json& message) {
  return has_role(message, kAssistant) && message.value(kWeightField, 1.0) != 0;
}

bool is_prefill(const Json& message) {
  return has_role(message, kAssistant) && !message.contains(kToolCallsField) &&
         message.contains("content") && message["content"].is_string();
}

Renderer::Renderer(TextEncoder& encoder, Json variables, KeepReasoning keep, Findings& findings)
    : encoder_(encoder), variables_(std::move(variables)), keep_(keep), findings_(findings) {
  adapt_variables(variables_, encoder_, findings_);
}

std::string Renderer::render(const Json& messages, size_t end, bool add_generation_prompt) {
  size_t first = keep_ == KeepReasoning::kAll ? 0 : end;
  while (first > 0 && !has_role(messages[first - 1], kUser)) --first;
  return render_with_reasoning(messages, first, add_generation_prompt, variables_, encoder_);
}

std::string Renderer::render_prompt(Json& messages, bool continues) {
  continues = continues && is_prefill(messages.back());
  adapt_messages(messages, variables_, encoder_, findings_);
  std::string text;
  size_t end = kNowhere;
  if (continues) {
    // The space after the mark shows whether the template trims a content, as in `transformers`.
    Json marked = messages;
    marked.back()["content"].get_ref<std::string&>() += kPrefillMark + " ";
    text = render(marked, marked.size(), /*add_generation_prompt=*/false);
    end = text.rfind(kPrefillMark);
  }
  if (end == kNowhere) {
    text = render(messages, messages.size(), /*add_generation_prompt=*/true);
  } else {
    const bool trims = text[end + kPrefillMark.size()] != ' ';
    text.resize(end);
    if (trims) text.resize(text.find_last_not_of(" \t\n\r") + 1);
  }
  check_coverage(text, messages, variables_, encoder_, findings_);
  return text;
}

Renderer::Answered Renderer::render_answered(Json& messages, size_t response,
                                             std::optional<size_t> prefill_bytes) {
  if (prefill_bytes) {
    messages[response]["content"].get_ref<std::string&>().insert(*prefill_bytes, kPrefillMark);
  }
  adapt_messages(messages, variables_, encoder_, findings_);
  size_t end = messages.size();
  while (!is_trained(messages[end - 1])) --end;
  if (!has_role(messages.back(), kAssistant)) {
    findings_.note("the messages after the assistant's last turn are left out",
                   excerpt(longest_text(messages.back()["content"])),
                   "End each conversation with the answer that is to be learned");
  }
  Answered answered{render(messages, end, /*add_generation_prompt=*/false)};
  check_coverage(answered.text, messages, variables_, encoder_, findings_);
  if (prefill_bytes) {
    answered.prefill_end = answered.text.rfind(kPrefillMark);
    require_input(answered.prefill_end != kNowhere,
                  "the chat template leaves out the assistant's turn that the prompt begins");
    answered.text.erase(answered.prefill_end, kPrefillMark.size());
  }
  return answered;
}

}  // namespace ebb::detail
