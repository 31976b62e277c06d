#include "episodes/tool_call_format.h"

#include "core/error.h"
#include "data/datasets/rendering.h"

namespace ebb::detail {
namespace {

constexpr std::string_view kProbeMessages = R"([
    {"role": "user", "content": "?"},
    {"role": "assistant", "content": "", "tool_calls": [
        {"type": "function", "function": {"name": "probe", "arguments": {"key": "value"}}}]}])";

constexpr std::string_view kProbeVariables = R"({"tools": [{"type": "function", "function": {
    "name": "probe", "description": "?", "parameters": {"type": "object", "required": ["key"],
    "properties": {"key": {"type": "string", "description": "?"}}}}}]})";

/// How each format spells the call in `kProbeMessages`, without white space.
constexpr std::pair<ToolCallFormat, std::string_view> kSpellings[] = {
    {ToolCallFormat::kHermes, R"(<tool_call>{"name":"probe","arguments":{"key":"value"}})"},
    {ToolCallFormat::kHermes, R"(<tool_call>{"arguments":{"key":"value"},"name":"probe"})"},
    {ToolCallFormat::kQwen35, "<tool_call><function=probe><parameter=key>value</parameter>"},
    {ToolCallFormat::kLlama, R"({"name":"probe","parameters":{"key":"value"}})"},
    {ToolCallFormat::kGlm45, "<tool_call>probe<arg_key>key</arg_key><arg_value>value</arg_value>"},
    {ToolCallFormat::kGemma4, R"(<|tool_call>call:probe{key:<|"|>value<|"|>})"},
    {ToolCallFormat::kHarmony, "to=functions.probe<|channel|>commentary"},
    {ToolCallFormat::kHarmony, "<|channel|>commentaryto=functions.probe"},
    {ToolCallFormat::kOlmo3, R"(<function_calls>probe(key="value"))"},
    {ToolCallFormat::kPhi4Mini, R"(<|tool_call|>[{"name":"probe","arguments":{"key":"value"}}])"}};

}  // namespace

std::vector<std::string_view> parsed_tags(ToolCallFormat format) {
  const auto [call_open, call_close, reasoning_open, reasoning_close] = tags_of(format);
  std::vector<std::string_view> tags = {call_open, call_close, reasoning_open, reasoning_close};
  if (format == ToolCallFormat::kGlm45) {
    tags.insert(tags.end(), {kGlmKeyOpen, kGlmKeyClose, kGlmValueOpen, kGlmValueClose});
  } else if (format == ToolCallFormat::kGemma4) {
    tags.push_back(kGemmaQuote);
  } else if (format == ToolCallFormat::kHarmony) {
    tags.insert(tags.end(), kHarmonyTags.begin(), kHarmonyTags.end());
  }
  return tags;
}

std::optional<ToolCallFormat> detect_tool_call_format(TextEncoder& encoder) {
  Findings ignored;
  Json messages = Json::parse(kProbeMessages);
  Renderer renderer(encoder, Json::parse(kProbeVariables), KeepReasoning::kLast, ignored);
  std::string text;
  try {
    text = renderer.render_prompt(messages, /*continues=*/false);
  } catch (const InputError&) {
    return std::nullopt;  // The template refuses tools.
  }
  std::erase_if(text, [](char letter) { return letter == ' ' || letter == '\n'; });
  for (const auto& [format, spelling] : kSpellings) {
    if (text.find(spelling) != std::string::npos) return format;
  }
  return std::nullopt;
}

}  // namespace ebb::detail
