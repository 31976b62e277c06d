#include "episodes/tool_calls.h"

#include "episodes/response_text.h"
#include "episodes/tool_call_readers.h"

namespace ebb::detail {
namespace {

using namespace call_syntax;
using enum ToolCallFormat;

/// Reads what stands between one pair of the format's tags.
std::vector<ToolCall> read_calls(std::string_view& rest, ToolCallFormat format, const Json& tools) {
  switch (format) {
    case kQwen35:
      return {read_qwen35_call(rest, tools)};
    case kGlm45:
      return {read_glm_call(rest, tools)};
    case kGemma4:
      return {read_gemma4_call(rest)};
    case kOlmo3:
      return read_olmo3_calls(rest);
    case kPhi4Mini:
      return read_phi4_calls(rest);
    default:
      return {read_hermes_call(rest)};
  }
}

void read_tagged_calls(std::string_view rest, ToolCallFormat format, const Json& tools,
                       ParsedTurn& turn) {
  const TurnTags tags = tags_of(format);
  for (size_t open = 0; (open = find_text(rest, tags.call_open)) != kNowhere;) {
    turn.content += rest.substr(0, open);
    const std::string_view from_tag = rest.substr(open);
    rest = from_tag.substr(tags.call_open.size());
    try {
      std::vector<ToolCall> calls = read_calls(rest, format, tools);
      require_input(take(rest, tags.call_close) || trim_start(rest).empty(), "expected ",
                    tags.call_close);
      std::ranges::move(calls, std::back_inserter(turn.calls));
    } catch (const InputError& error) {
      turn.errors.emplace_back(error.what());
      turn.content += from_tag.substr(0, from_tag.size() - rest.size());
    }
  }
  turn.content += rest;
}

}  // namespace

bool opens_reasoning(ToolCallFormat format, std::string_view prompt) {
  return trim_end(prompt).ends_with(tags_of(format).reasoning_open);
}

std::string ToolCallParser::take_reasoning(std::string_view& rest, bool is_whole) const {
  const TurnTags tags = tags_of(format_);
  std::string reasoning;
  const std::string_view start = trim_start(rest);
  if (start.starts_with(tags.reasoning_open)) {
    reasoning = concat(rest.substr(0, rest.size() - start.size()), kThinkOpen);
    rest = start.substr(tags.reasoning_open.size());
  } else if (!is_whole && tags.reasoning_open.starts_with(start)) {
    rest = {};
  } else if (!starts_in_reasoning_) {
    return "";
  }
  const size_t close = find_text(rest, tags.reasoning_close);
  if (close == kNowhere) {
    if (!is_whole) rest.remove_suffix(begun_bytes(rest, tags.reasoning_close));
    return reasoning.append(std::exchange(rest, {}));
  }
  reasoning.append(rest.substr(0, close)).append(kThinkClose);
  rest.remove_prefix(close + tags.reasoning_close.size());
  return reasoning;
}

ParsedTurn ToolCallParser::parse(std::string_view text) const {
  ParsedTurn turn;
  if (format_ == kHarmony) {
    turn = read_harmony_turn(text, tools_ != nullptr);
  } else {
    turn.content = take_reasoning(text, /*is_whole=*/true);
    if (tools_ == nullptr) {
      turn.content += text;
    } else if (format_ == kLlama) {
      read_llama_answer(text, turn);
    } else {
      read_tagged_calls(text, format_, *tools_, turn);
    }
  }
  if (!turn.calls.empty()) turn.content.resize(trim_end(turn.content).size());
  return turn;
}

size_t ToolCallParser::bytes_before_calls(std::string_view answer) const {
  if (tools_ == nullptr) return answer.size();
  if (format_ == kLlama) {
    const std::string_view start = trim_start(answer);
    const bool may_call =
        start.starts_with('{') || kPythonTag.starts_with(start.substr(0, kPythonTag.size()));
    return may_call ? 0 : answer.size();
  }
  const std::string_view open = tags_of(format_).call_open;
  return std::min(find_text(answer, open), answer.size() - begun_bytes(answer, open));
}

std::string ToolCallParser::settled_content(std::string_view text) const {
  std::string content;
  if (format_ == kHarmony) {
    content = settled_harmony_content(text);
  } else {
    content = take_reasoning(text, /*is_whole=*/false);
    content += text.substr(0, bytes_before_calls(text));
  }
  content.resize(trim_end(content).size());
  return content;
}

std::string tool_call_id(int64_t turn, size_t call) { return concat("call_", turn, "_", call); }

Json assistant_message(const ParsedTurn& parsed, int64_t turn) {
  Json message = {{"role", "assistant"}, {"content", parsed.content}};
  for (size_t i = 0; i < parsed.calls.size(); ++i) {
    const auto& [name, arguments] = parsed.calls[i];
    message["tool_calls"].push_back({{"id", tool_call_id(turn, i)},
                                     {"type", "function"},
                                     {"function", {{"name", name}, {"arguments", arguments}}}});
  }
  return message;
}

}  // namespace ebb::detail
