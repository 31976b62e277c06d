#include "episodes/tool_calls.h"

#include "tests/support/files.h"

namespace ebb::testing {
namespace {

using detail::ParsedTurn;
using detail::ToolCallFormat;
using detail::ToolCallParser;
using enum detail::ToolCallFormat;

const Json kTools = Json::parse(R"([{"type": "function", "function": {"name": "f", "parameters": {
    "properties": {"text": {"type": "string"}, "count": {"type": "integer"},
        "flag": {"type": "boolean"}, "items": {"type": "array"},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "code": {"type": ["string", "null"]}}}}}])");

/// Also checks that what is streamed of the text is the start of its content.
ParsedTurn parse(ToolCallFormat format, std::string_view text, bool in_reasoning = false) {
  const ToolCallParser parser(format, kTools, in_reasoning);
  ParsedTurn turn = parser.parse(text);
  for (size_t bytes = 0; bytes <= text.size(); ++bytes) {
    EXPECT_TRUE(turn.content.starts_with(parser.settled_content(text.substr(0, bytes)))) << text;
  }
  return turn;
}

/// The calls as a list of [name, arguments].
Json calls_of(const ParsedTurn& turn) {
  Json calls = Json::array();
  for (const auto& [name, arguments] : turn.calls) calls.push_back(Json::array({name, arguments}));
  return calls;
}

TextEncoder encoder_with(const TemplateSource& source) {
  TextEncoder encoder(Tokenizer::generated(300), source_dir() / "configs/tiny/llama");
  encoder.use_chat_template(source);
  return encoder;
}

TextEncoder encoder_of(const std::string& name) {
  return encoder_with(read_chat_template(shared_dir() / "conformance/chat-templates" / name));
}

TEST(ToolCalls, ReadsBackWhatQwensTemplatesWrite) {
  SKIP_WITHOUT_SHARED_DIR();
  const Json messages = Json::parse(R"([{"role": "user", "content": "?"},
      {"role": "assistant", "content": "Wait.", "tool_calls": [
          {"name": "f", "arguments": {"text": "a } \" </tool_call> é\n\\", "items": [{"a": 1}]}},
          {"name": "g", "arguments": {}}]}])");
  for (const char* name : {"Qwen-Qwen2.5-7B-Instruct.jinja", "Qwen-Qwen3-0.6B.jinja"}) {
    TextEncoder encoder = encoder_of(name);
    ASSERT_EQ(detail::detect_tool_call_format(encoder), kHermes);
    const std::string text = encoder.render(messages, false, Json::object());
    const size_t start = text.find("Wait.");
    const ParsedTurn turn = parse(kHermes, text.substr(start, text.rfind("<|im_end|>") - start));
    EXPECT_EQ(turn.content, "Wait.");
    ASSERT_EQ(turn.calls.size(), 2);
    EXPECT_EQ(turn.calls[0].arguments, messages[1]["tool_calls"][0]["arguments"]);
    EXPECT_EQ(turn.calls[1].name, "g");
  }
}

TEST(ToolCalls, FindsNoFormatInTemplatesWithAnotherOrNone) {
  SKIP_WITHOUT_SHARED_DIR();
  for (const char* name :
       {"mistralai-Mistral-Nemo-Instruct-2407.jinja", "HuggingFaceTB-SmolLM3-3B.jinja"}) {
    TextEncoder encoder = encoder_of(name);
    EXPECT_EQ(detail::detect_tool_call_format(encoder), std::nullopt) << name;
  }
}

TEST(ToolCalls, ChoosesTheFormatByHowTheTemplateWritesACall) {
  const auto format_of = [](const std::string& call) {
    TextEncoder encoder =
        encoder_with({"{% for m in messages %}{{ m.content }}"
                      "{% for c in m.tool_calls or [] %}{% set f = c.function %}" +
                          call + "{% endfor %}{% endfor %}",
                      "the test"});
    return detail::detect_tool_call_format(encoder);
  };
  EXPECT_EQ(format_of("<tool_call>\n<function={{ f.name }}>\n{% for k in f.arguments %}"
                      "<parameter={{ k }}>\n{{ f.arguments[k] }}\n</parameter>\n{% endfor %}"),
            kQwen35);
  EXPECT_EQ(format_of(R"({"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }} })"),
            kLlama);
  EXPECT_EQ(format_of("<tool_call>{{ f.name }}({{ f.arguments | tojson }})"), std::nullopt);
  EXPECT_EQ(format_of("{{ raise_exception('no tools') }}"), std::nullopt);
}

TEST(ToolCalls, HermesKeepsABrokenCallAsTextAndReadsTheNext) {
  for (const std::string broken :
       {R"({"name": "f", "arguments": {"a": 1})", R"({"name": "f", "arguments": [1]})",
        R"({"arguments": {}})", R"({"name": "f", "a": 1})", "f(1)", R"({"name": "f"} and)"}) {
    const std::string first = "<tool_call>" + broken + "</tool_call>";
    const ParsedTurn turn =
        parse(kHermes, first + R"( <tool_call>{"name": "g", "arguments": "{\"a\": 2}"})");
    EXPECT_EQ(turn.content, first);
    EXPECT_EQ(turn.errors.size(), 1) << broken;
    EXPECT_EQ(calls_of(turn), Json::parse(R"([["g", {"a": 2}]])"));
  }
}

TEST(ToolCalls, ReasoningHoldsNoCalls) {
  const std::string call = R"(<tool_call>{"name": "f"}</tool_call>)";
  EXPECT_TRUE(parse(kHermes, "<think>" + call).calls.empty());
  EXPECT_TRUE(parse(kHermes, call, /*in_reasoning=*/true).calls.empty());
  const ParsedTurn turn = parse(kHermes, call + "</think>\n" + call + " Done.", true);
  EXPECT_EQ(turn.content, call + "</think>\n Done.");
  EXPECT_EQ(turn.calls.size(), 1);
}

TEST(ToolCalls, Qwen35TypesParametersByTheToolsSchema) {
  std::string text = "Wait.\n\n<tool_call>\n<function=f>\n";
  for (const auto& [key, value] : {std::pair{"text", "  12\n</parameter> x\n"},
                                   {"count", "12"},
                                   {"flag", "True"},
                                   {"items", R"([1, {"a": null}])"},
                                   {"note", "None"},
                                   {"code", "007"},
                                   {"unknown", "twelve"}}) {
    text += concat("<parameter=", key, ">\n", value, "\n</parameter>\n");
  }
  text += "</function>\n</tool_call>\n<tool_call>\n<function=g>\n</function>\n</tool_call>";
  const ParsedTurn turn = parse(kQwen35, text);
  EXPECT_EQ(turn.content, "Wait.");
  EXPECT_EQ(calls_of(turn), Json::parse(R"([["f", {"text": "  12\n</parameter> x\n", "count": 12,
      "flag": true, "items": [1, {"a": null}], "note": null, "code": "007", "unknown": "twelve"}],
      ["g", {}]])"));
  const ParsedTurn digits =
      parse(kQwen35, "<tool_call><function=f><parameter=text>12</parameter></function>");
  EXPECT_EQ(calls_of(digits), Json::parse(R"([["f", {"text": "12"}]])"));
}

TEST(ToolCalls, Qwen35KeepsABrokenCallAsText) {
  for (const char* text : {"<tool_call>\n<function=f>\n<parameter=text>\ncut",
                           "<tool_call><function=></function></tool_call>",
                           R"(<tool_call>{"name": "f"}</tool_call>)"}) {
    const ParsedTurn turn = parse(kQwen35, text);
    EXPECT_EQ(turn.content, text);
    EXPECT_EQ(turn.errors.size(), 1) << text;
  }
}

TEST(ToolCalls, LlamaTellsCallsFromAnswersInJson) {
  const std::string call = R"({"name": "f", "parameters": {"a": ";"}})";
  const ParsedTurn turn = parse(kLlama, "<|python_tag|>" + call + "; " + call + "\n");
  EXPECT_EQ(turn.content, "");
  EXPECT_EQ(calls_of(turn), Json::parse(R"([["f", {"a": ";"}], ["f", {"a": ";"}]])"));
  for (const auto& [text, errors] : {std::pair{std::string(R"({"name": "Ada"})"), 0},
                                     {"Write " + call, 0},
                                     {call + " is a call.", 1},
                                     {call.substr(0, call.size() - 1), 1}}) {
    const ParsedTurn answer = parse(kLlama, text);
    EXPECT_EQ(answer.content, text);
    EXPECT_TRUE(answer.calls.empty()) << text;
    EXPECT_EQ(answer.errors.size(), errors) << text;
  }
}

TEST(ToolCalls, TextIsStreamedUntilACallMayBegin) {
  const ToolCallParser tagged(kHermes, kTools, false);
  EXPECT_EQ(tagged.settled_content("1 < 2\n<tool"), "1 < 2");
  EXPECT_EQ(tagged.settled_content("a <tools> b"), "a <tools> b");
  const ToolCallParser bare(kLlama, kTools, false);
  EXPECT_EQ(bare.settled_content(" {\"a"), "");
  EXPECT_EQ(bare.settled_content("It is {"), "It is {");
}

}  // namespace
}  // namespace ebb::testing
