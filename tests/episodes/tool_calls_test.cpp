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
  const ToolCallParser parser(format, &kTools, in_reasoning);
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

TEST(ToolCalls, GlmTypesValuesByTheToolsSchema) {
  const ParsedTurn turn =
      parse(kGlm45,
            "\n<think>a</think>\nWait.\n<tool_call>f\n<arg_key>text</arg_key>\n"
            "<arg_value>\n12</arg_value> x</arg_value>\n<arg_key>count</arg_key>\n"
            "<arg_value>12</arg_value>\n</tool_call>\n<tool_call>g</tool_call>"
            "<tool_call>f<arg_key>code</arg_key><arg_value>7</arg_value>");
  EXPECT_EQ(turn.content, "\n<think>a</think>\nWait.");
  EXPECT_EQ(calls_of(turn), Json::parse(R"([["f", {"text": "\n12</arg_value> x", "count": 12}],
      ["g", {}], ["f", {"code": "7"}]])"));
}

TEST(ToolCalls, Gemma4NestsValuesAndMarksItsReasoning) {
  const std::string call = R"(<|tool_call>call:f{a b:<|"|>x,}"\n<|"|>,)"
                           R"(c:[-1.5e3,true,None,{<|"|>d:<|"|>:{}}]}<tool_call|>)";
  const ParsedTurn turn = parse(kGemma4, "<|channel>thought\n" + call + "<channel|>" + call);
  EXPECT_EQ(turn.content, "<think>\n" + call + "</think>");
  EXPECT_EQ(calls_of(turn), Json::parse(R"([["f", {"a b": "x,}\"\\n",
      "c": [-1500.0, true, null, {"d:": {}}]}]])"));
  EXPECT_EQ(parse(kGemma4, "a<channel|>b", /*in_reasoning=*/true).content, "a</think>b");
}

TEST(ToolCalls, Olmo3TakesTheLiteralsOfJsonAndOfPython) {
  const ParsedTurn turn = parse(kOlmo3, R"x(Wait.<function_calls>f(a="\u00e9)\"", b=[null, false])
m.g(a='it\'s "\d\x41"', b={'c': None, "d": True,}, c="""1
"2" """)
h()</function_calls>)x");
  EXPECT_EQ(turn.content, "Wait.");
  EXPECT_EQ(calls_of(turn), Json::parse(R"x([["f", {"a": "é)\"", "b": [null, false]}],
      ["m.g", {"a": "it's \"\\dA\"", "b": {"c": null, "d": true}, "c": "1\n\"2\" "}],
      ["h", {}]])x"));
}

TEST(ToolCalls, Phi4MiniTakesAListOrOneCall) {
  const ParsedTurn turn =
      parse(kPhi4Mini, R"(<|tool_call|>[{"name": "f", "arguments": {"a": 1}}, {"name": "g"}])"
                       R"(<|/tool_call|><|tool_call|>{"name": "h"})");
  EXPECT_EQ(calls_of(turn), Json::parse(R"([["f", {"a": 1}], ["g", {}], ["h", {}]])"));
}

TEST(ToolCalls, ABrokenCallStaysAsText) {
  const std::string deep(100000, '[');
  for (const auto& [format, text] : std::vector<std::pair<ToolCallFormat, std::string>>{
           {kGlm45, R"(<tool_call>{"name": "f"}</tool_call>)"},
           {kGlm45, "<tool_call>f<arg_key>a</arg_key></tool_call>"},
           {kGlm45, "<tool_call>f<arg_key>a</arg_key><arg_value>cut"},
           {kGemma4, "<|tool_call>call:f{a:word}<tool_call|>"},
           {kGemma4, R"(<|tool_call>call:f{a:<|"|>cut}<tool_call|>)"},
           {kGemma4, "<|tool_call>call:f{a:" + deep},
           {kOlmo3, "<function_calls>f(1)</function_calls>"},
           {kOlmo3, "<function_calls>f(a=1)\ng(a=1 + 1)</function_calls>"},
           {kOlmo3, R"(<function_calls>f(a="\101")</function_calls>)"},
           {kOlmo3, "<function_calls>f(a={1: 2})</function_calls>"},
           {kOlmo3, "<function_calls>f(a=" + deep},
           {kPhi4Mini, R"(<|tool_call|>[{"name": "f"}<|/tool_call|>)"}}) {
    const ParsedTurn turn = ToolCallParser(format, &kTools, false).parse(text);
    EXPECT_EQ(turn.content, text);
    EXPECT_TRUE(turn.calls.empty()) << text;
    EXPECT_EQ(turn.errors.size(), 1) << text;
  }
}

TEST(ToolCalls, HarmonyHasItsRecipientBeforeOrAfterTheChannel) {
  for (const std::string header : {" to=functions.f<|channel|>commentary json",
                                   "<|channel|>commentary to=functions.f <|constrain|>json",
                                   "<|channel|>analysis to=functions.f"}) {
    const std::string call = header + R"(<|message|>{"a": "<|b|>"})";
    EXPECT_EQ(calls_of(parse(kHarmony, call)), Json::parse(R"([["f", {"a": "<|b|>"}]])"));
    const ParsedTurn turn = parse(
        kHarmony, "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant" + call + "<|call|>");
    EXPECT_EQ(turn.content, "<think>Hm.</think>");
    EXPECT_EQ(turn.calls.size(), 1);
  }
}

TEST(ToolCalls, HarmonyKeepsTheTextOfEveryMessage) {
  const std::string next = "<|end|><|start|>assistant<|channel|>";
  for (const auto& [text, content, errors] : std::vector<std::tuple<std::string, std::string, int>>{
           {"<|channel|>analysis<|message|>a" + next + "analysis<|message|>b" + next +
                "commentary<|message|>c" + next + "final<|message|>d<|return|>",
            "<think>a\nb</think>c\nd", 0},
           {"<|channel|>analysis<|message|>cut" + next + "fin", "<think>cut", 0},
           {" today, without a header", " today, without a header", 0},
           {"<|channel|>final It is 3.", " It is 3.", 0},
           {"<|channel|>analysis to=python<|message|>print(1)", "to=python print(1)", 1},
           {" to=f<|message|>{}" + next + "commentary to=g<|message|>{}", "to=g {}", 1}}) {
    const ParsedTurn turn = parse(kHarmony, text);
    EXPECT_EQ(turn.content, content);
    EXPECT_EQ(turn.errors.size(), errors) << text;
  }
}

TEST(ToolCalls, TextIsStreamedUntilACallMayBegin) {
  const ToolCallParser tagged(kHermes, &kTools, false);
  EXPECT_EQ(tagged.settled_content("1 < 2\n<tool"), "1 < 2");
  EXPECT_EQ(tagged.settled_content("a <tools> b"), "a <tools> b");
  const ToolCallParser bare(kLlama, &kTools, false);
  EXPECT_EQ(bare.settled_content(" {\"a"), "");
  EXPECT_EQ(bare.settled_content("It is {"), "It is {");
  const ToolCallParser harmony(kHarmony, &kTools, false);
  EXPECT_EQ(harmony.settled_content("<|channel|>analysis<|message|>a <|e"), "<think>a");
  EXPECT_EQ(harmony.settled_content("<|channel|>commentary to=functions.f<|message|>{"), "");
  const ToolCallParser gemma(kGemma4, &kTools, false);
  EXPECT_EQ(gemma.settled_content("<|channel>thought\na<channel|>b<|tool_c"),
            "<think>\na</think>b");
}

}  // namespace
}  // namespace ebb::testing
