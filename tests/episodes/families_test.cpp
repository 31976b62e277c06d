// What the families' chat formats need beyond a parser: special tokens in a turn, several tokens
// that end one, and results that refer to their calls. Each template has only those traits.
#include "data/datasets/assistant_turns.h"
#include "episodes/chat_choice.h"
#include "episodes/turn_format.h"
#include "tests/data/datasets/fixture.h"

namespace ebb::testing {
namespace {

using namespace detail;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::UnorderedElementsAre;

constexpr std::string_view kHarmonyTemplate = R"({{ tools | tojson if tools }}
{%- for m in messages %}
  {%- set is_last = loop.last and not add_generation_prompt %}
  {%- if m.role == 'user' %}<|start|>user<|message|>{{ m.content }}<|end|>
  {%- elif m.role == 'tool' %}<|start|>functions.{{ loop.previtem.tool_calls[0].function.name }}
    {{- '<|message|>' + m.content }}<|end|>
  {%- else %}
    {%- if m.thinking and m.content and m.tool_calls %}{{ raise_exception('both') }}{% endif %}
    {%- if m.thinking and (is_last or m.tool_calls) -%}
      <|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}<|end|>
    {%- endif %}<|start|>assistant
    {%- for c in m.tool_calls or [] %} to=functions.{{ c.function.name -}}
      <|channel|>commentary<|message|>{{ c.function.arguments | tojson }}<|call|>
    {%- else %}<|channel|>final<|message|>{{ m.content }}{{ '<|return|>' if is_last else '<|end|>' }}
    {%- endfor %}
  {%- endif %}
{%- endfor %}{{ '<|start|>assistant' if add_generation_prompt }})";

constexpr std::string_view kGemmaTemplate = R"({{ tools | tojson if tools }}
{%- for m in messages %}
  {%- if m.role == 'tool' %}
    {%- for turn in messages %}{% for c in turn.tool_calls or [] if c.id == m.tool_call_id -%}
      <|tool_response>{{ c.function.name }}={{ m.content }}<tool_response|>
    {%- endfor %}{% endfor %}
  {%- else %}
    {%- if loop.first or loop.previtem.role != 'tool' %}<|turn>{{ m.role }}:{% endif %}
    {%- for c in m.tool_calls or [] %}<|tool_call>call:{{ c.function.name + '{' }}
      {%- if c.function.arguments is string %}{{ c.function.arguments }}{% else %}
      {%- for k, v in c.function.arguments.items() %}{{ k }}:<|"|>{{ v }}<|"|>{% endfor %}
      {%- endif %}}<tool_call|>
    {%- else %}{{ m.content }}<turn|>{% endfor %}
  {%- endif %}
{%- endfor %}{{ '<|turn>assistant:' if add_generation_prompt and messages[-1].role != 'tool' }})";

constexpr std::string_view kGlmTemplate = R"({{ tools | tojson if tools }}
{%- for m in messages %}<|{{ 'observation' if m.role == 'tool' else m.role }}|>{{ m.content }}
  {%- for c in m.tool_calls or [] %}<tool_call>{{ c.function.name }}
    {%- for k, v in c.function.arguments.items() -%}
      <arg_key>{{ k }}</arg_key><arg_value>{{ v }}</arg_value>
    {%- endfor %}</tool_call>
  {%- endfor %}
{%- endfor %}{{ '<|assistant|>' if add_generation_prompt }})";

constexpr std::string_view kOlmoTemplate = R"({{ tools | tojson if tools }}
{%- for m in messages %}[{{ m.role }}]{{ m.content }}
  {%- for c in m.tool_calls or [] %}<function_calls>{{ c.function.name }}(
    {%- for k, v in c.function.arguments.items() %}{{ k }}={{ v | tojson }}{% endfor -%}
    )</function_calls>
  {%- endfor %}{{ eos_token if loop.last and m.role == 'assistant' else '<|end|>' }}
{%- endfor %}{{ '[assistant]' if add_generation_prompt }})";

/// It is completed by what it says of the tools.
constexpr std::string_view kWithoutCalls = R"(
{%- for m in messages %}[{{ m.role }}]{{ m.content }}<|end|>{% endfor %}
{{- '[assistant]' if add_generation_prompt }})";

const Json kVariables =
    Json::parse(R"({"tools": [{"type": "function", "function": {"name": "f"}}]})");

class Families : public DataFixture {
 protected:
  /// `ends` stop the sampling. They and the `tags` become special tokens.
  void use(std::string_view chat_template, const Texts& ends, Texts tags) {
    tags.insert(tags.end(), ends.begin(), ends.end());
    const Json config = {{"eos_token", "<|endoftext|>"}, {"additional_special_tokens", tags}};
    model.write("tokenizer_config.json", config.dump());
    model.write("config.json", "{}");
    model.write("chat_template.jinja", chat_template);
    encoder.emplace(Tokenizer::load(model.path()), model.path());
    Tokens end_tokens;
    end_tokens.reserve(ends.size());
    for (const std::string& end : ends) end_tokens.push_back(ids(end).at(0));
    format.emplace(encoder->tokenizer(), ChatModel("policy", *encoder, 4096, 4096), end_tokens);
  }

  void use_harmony() {
    use(kHarmonyTemplate, {"<|return|>", "<|call|>"},
        {"<|start|>", "<|channel|>", "<|message|>", "<|constrain|>", "<|end|>"});
  }

  void use_gemma() {
    use(kGemmaTemplate, {"<turn|>", "<|tool_response>"},
        {"<|turn>", "<|tool_call>", "<tool_call|>", R"(<|"|>)", "<|channel>", "<channel|>"});
  }

  void use_glm() {
    use(kGlmTemplate, {"<|user|>", "<|observation|>"}, {"<|assistant|>", "<arg_key>"});
  }

  Tokens ids(const std::string& text) const { return encoder->tokenizer().encode(text, false); }

  Json read_turn(const std::string& sampled, const Json& variables = kVariables) const {
    return format->read_turn(ids("?"), ids(sampled), 0, variables).message;
  }

  /// What the policy reads after it has sampled this text.
  std::string reply_to(const std::string& sampled, const Json& message) const {
    return decode(format->encode_reply(read_turn(sampled), ids(sampled).back(),
                                       Json::array({message}), kVariables));
  }

  Texts stop_tokens() {
    Texts texts;
    for (const TokenId id : datasets::turn_end_tokens(Json::object(), *encoder)) {
      texts.push_back(decode({&id, 1}));
    }
    return texts;
  }

  /// A record in which the assistant calls a tool, answers, and answers a second question.
  std::string tool_use(const std::string& call_fields = R"("content": "")") const {
    return line({{"tools", kVariables["tools"].dump()},
                 {"messages", R"([{"role": "user", "content": "a"}, {"role": "assistant", )" +
                                  call_fields + R"(,
        "tool_calls": [{"name": "f", "arguments": "{\"k\": \"v\"}"}]},
        {"role": "tool", "content": "3"}, {"role": "assistant", "content": "b"},
        {"role": "user", "content": "c"}, {"role": "assistant", "content": "d"}])"}});
  }

  std::optional<TurnFormat> format;
  const Json result = {{"role", "tool"}, {"content", "3"}};
  const Json question = {{"role", "user"}, {"content", "Why?"}};
};

TEST_F(Families, HarmonyEpisodesNameEachResultAndKeepTheSampledEnd) {
  use_harmony();
  const std::string thought = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant";
  const std::string call = thought + "<|channel|>commentary to=functions.f<|message|>{}<|call|>";
  const std::string answer = thought + "<|channel|>final<|message|>Yes.";
  EXPECT_EQ(read_turn(call)["tool_calls"][0]["function"]["name"], "f");
  EXPECT_EQ(read_turn(answer + "<|return|>", Json::object())["content"], "<think>Hm.</think>Yes.");
  EXPECT_EQ(reply_to(call, result), "<|start|>functions.f<|message|>3<|end|><|start|>assistant");
  EXPECT_EQ(reply_to(" to=functions.f<|message|>{", result),
            "<|call|><|start|>functions.unknown<|message|>3<|end|><|start|>assistant");
  const std::string asked = "<|start|>user<|message|>Why?<|end|><|start|>assistant";
  EXPECT_EQ(reply_to(answer + "<|return|>", question), asked);
  EXPECT_EQ(reply_to(answer, question), "<|end|>" + asked);
  EXPECT_THAT(stop_tokens(), UnorderedElementsAre("<|return|>", "<|call|>"));
}

TEST_F(Families, HarmonyStreamsItsReasoningAndAnswerWithoutTools) {
  use_harmony();
  const ChatRequest request;
  ChatChoice choice(0, format->chat(), request, "<|start|>assistant");
  const Tokens sampled =
      ids("<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>b");
  std::string streamed;
  for (const TokenId token : sampled) {
    choice.add({0, {token}, {0}});
    streamed += choice.next_chunk()["delta"].value("content", "");
  }
  EXPECT_EQ(streamed, "<think>a</think>b");
  choice.add({0, ids("<|return|>"), {0}, FinishReason::kStop});
  EXPECT_EQ(choice.whole()["message"]["content"], streamed);
}

TEST_F(Families, HarmonyDemonstrationsEndEachTurnWithItsOwnToken) {
  use_harmony();
  EXPECT_THAT(demonstrations(tool_use(R"("content": "<think>x</think>y")")),
              ElementsAre(EndsWith(
                  "<|start|>assistant«<|channel|>analysis<|message|>x\n\ny<|end|><|start|>assistant"
                  R"( to=functions.f<|channel|>commentary<|message|>{"k": "v"}<|call|>»)"
                  "<|start|>functions.f<|message|>3<|end|>"
                  "<|start|>assistant«<|channel|>final<|message|>b<|end|>»"
                  "<|start|>user<|message|>c<|end|>"
                  "<|start|>assistant«<|channel|>final<|message|>d<|return|>»")));
}

TEST_F(Families, Gemma4GoesOnInItsTurnAfterTheResults) {
  use_gemma();
  const std::string call = R"(<|tool_call>call:f{k:<|"|>v<|"|>}<tool_call|>)";
  const Json message = read_turn("<|channel>thought\na<channel|>" + call + "<|tool_response>");
  EXPECT_EQ(message["content"], "<think>\na</think>");
  EXPECT_EQ(message["tool_calls"][0]["function"]["arguments"].dump(), R"({"k":"v"})");
  EXPECT_EQ(reply_to(call + "<|tool_response>", result), "f=3<tool_response|>");
  EXPECT_EQ(reply_to(call + "<turn|>", result), "<|tool_response>f=3<tool_response|>");
  EXPECT_THAT(stop_tokens(), UnorderedElementsAre("<turn|>", "<|tool_response>"));
  EXPECT_THAT(demonstrations(tool_use()),
              ElementsAre(EndsWith("<|turn>assistant:«" + call +
                                   "<|tool_response>»f=3<tool_response|>«b<turn|>»"
                                   "<|turn>user:c<turn|><|turn>assistant:«d<turn|>»")));
}

TEST_F(Families, GlmEndsATurnWithTheNextHeader) {
  use_glm();
  const std::string call = "<tool_call>f<arg_key>k</arg_key><arg_value>v</arg_value></tool_call>";
  EXPECT_EQ(read_turn(call + "<|observation|>")["content"], "");
  EXPECT_EQ(reply_to(call + "<|observation|>", result), "3<|assistant|>");
  EXPECT_EQ(reply_to(call + "<|user|>", result), "<|observation|>3<|assistant|>");
  EXPECT_EQ(reply_to("Yes.<|user|>", question), "Why?<|assistant|>");
  EXPECT_THAT(stop_tokens(), UnorderedElementsAre("<|user|>", "<|observation|>"));
  EXPECT_THAT(demonstrations(tool_use()),
              ElementsAre(EndsWith("<|assistant|>«" + call +
                                   "<|observation|>»3<|assistant|>«b<|user|>»c"
                                   "<|assistant|>«d<|user|>»")));
}

TEST_F(Families, Olmo3EndsItsLastTurnWithTheEndOfText) {
  use(kOlmoTemplate, {"<|end|>", "<|endoftext|>"}, {"<function_calls>"});
  EXPECT_EQ(read_turn("<function_calls>f()</function_calls><|end|>")["tool_calls"].size(), 1);
  EXPECT_THAT(
      demonstrations(tool_use()),
      ElementsAre(EndsWith(R"([assistant]«<function_calls>f(k="v")</function_calls><|end|>»)"
                           "[tool]3<|end|>[assistant]«b<|end|>»[user]c<|end|>"
                           "[assistant]«d$»")));
}

TEST_F(Families, Phi4MiniGetsItsToolsInTheSystemMessage) {
  use(concat("{% for m in messages if m.tools %}<|tool|>{{ m.tools }}{% endfor %}", kWithoutCalls),
      {"<|end|>"}, {"<|tool_call|>"});
  EXPECT_EQ(format->chat().tool_call_format(), ToolCallFormat::kPhi4Mini);
  EXPECT_THAT(
      demonstrations(tool_use()),
      ElementsAre(R"(<|tool|>[{"name": "f"}][system]<|end|>[user]a<|end|>[assistant]«<|tool_call|>)"
                  R"([{"name": "f", "arguments": {"k": "v"}}]<|/tool_call|><|end|>»[tool]3<|end|>)"
                  "[assistant]«b<|end|>»[user]c<|end|>[assistant]«d<|end|>»"));
}

TEST_F(Families, SmolLm3AsksForHermesCallsAndGetsThemInTheContent) {
  use(concat("{% if tools %}{{ tools }} Write <tool_call>\n{\"name\": ...}{% endif %}",
             kWithoutCalls),
      {"<|end|>"}, {});
  EXPECT_EQ(format->chat().tool_call_format(), ToolCallFormat::kHermes);
  EXPECT_THAT(demonstrations(tool_use(R"("content": "Wait.")")),
              ElementsAre(::testing::HasSubstr("«Wait.\n<tool_call>\n"
                                               R"({"name": "f", "arguments": {"k": "v"}})"
                                               "\n</tool_call><|end|>»")));
}

TEST_F(Families, WithoutAFormatRefuseTools) {
  use(kWithoutCalls, {"<|end|>"}, {});
  EXPECT_REFUSED(format->encode_prompt(Json::array({question}), kVariables), InputError,
                 "the policy's chat template writes no tool calls in the format of Hermes");
}

}  // namespace
}  // namespace ebb::testing
