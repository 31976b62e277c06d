// An assistant's turn, parsed for tool calls in every format, whole and while it is streamed.
#include "episodes/tool_calls.h"

#include "core/text.h"
#include "tests/fuzz/input_folder.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace ebb;
  using enum detail::ToolCallFormat;
  static const Json kTools = parse_json(R"([{"function": {"name": "f", "parameters": {"properties":
      {"a": {"type": "string"}, "b": {"anyOf": [{"type": ["null", "string"]}]}, "c": 1}}}}])",
                                        "the tools");
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  if (find_invalid_utf8(text) != std::string::npos) return 0;  // A tokenizer decodes to UTF-8.
  for (const auto format :
       {kHermes, kQwen35, kLlama, kGlm45, kGemma4, kHarmony, kOlmo3, kPhi4Mini}) {
    for (const bool in_reasoning : {false, true}) {
      const detail::ToolCallParser parser(format, &kTools, in_reasoning);
      const detail::ParsedTurn turn = parser.parse(text);
      // The tags of a channel are rewritten.
      const bool is_rewritten = detail::has_channels(format) &&
                                (text.find('|') != text.npos || text.find("to=") != text.npos);
      require(!turn.calls.empty() || is_rewritten || turn.content == text, "text was lost");
      Json sent = Json::array({turn.content});
      for (const auto& [name, arguments] : turn.calls) {
        require(!name.empty() && arguments.is_object(), "a call is incomplete");
        sent.push_back(Json::array({name, arguments}));
      }
      require(!sent.dump().empty());  // It throws unless every string is UTF-8.
      for (size_t bytes = 0; bytes <= size; bytes += 1 + size / 32) {
        require(turn.content.starts_with(parser.settled_content(text.substr(0, bytes))),
                "streamed text is not in the content");
      }
    }
  }
  return 0;
}
