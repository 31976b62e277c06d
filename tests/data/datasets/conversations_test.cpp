#include <utility>

#include "tests/data/datasets/fixture.h"

namespace ebb::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class Conversations : public DataFixture {
 protected:
  Conversations() {
    rule.report = [this](log::Level level, const std::string& message) {
      if (level == log::Level::kWarning) warnings_.push_back(message);
    };
    use_turn("{{ m.content }}");
  }

  /// Uses a template that writes `body` for each message `m` that passes `filter`.
  void use_turn(const std::string& body, const std::string& filter = "",
                const std::string& cue = "") {
    model.write("chat_template.jinja",
                "{% for m in messages " + filter + " %}[{{ m.role }}]" + body +
                    "{{ eos_token }}{% endfor %}{% if add_generation_prompt %}[assistant]" + cue +
                    "{% endif %}");
  }

  void use_calls(const std::string& call) {
    use_turn("{{ m.content }}{% for c in m.tool_calls or [] %}" + call + "{% endfor %}");
  }

  /// The warnings since the last call.
  Texts warnings() { return std::exchange(warnings_, {}); }

  static std::string messages(const std::string& list) {
    return line({{"messages", "[" + list + "]"}});
  }

  const std::string ask = R"({"role": "user", "content": "Moon?"},)";
  const std::string cut_reasoning = "{{ m.content.split('</think>')[-1] }}";
  const std::string call = messages(ask + R"({"role": "assistant", "content": null, "tool_calls":
      [{"type": "function", "function": {"name": "Moon", "arguments": "{\"day\":3}"}}]})");

 private:
  Texts warnings_;
};

TEST_F(Conversations, JoinTextPartsAndRefuseOthersByName) {
  EXPECT_THAT(prompts(messages(R"({"role": "user", "content": [{"type": "text", "text": "Full "},
                                   {"type": "input_text", "text": "moon?"}]})")),
              ElementsAre("[user]Full moon?[assistant]"));
  EXPECT_REFUSED(prompts(messages(R"({"role": "user", "content": [{"type": "image_url"}]})")),
                 InputError, "message 1: its content has a part of type \"image_url\"");
  EXPECT_REFUSED(prompts(messages(R"({"role": "user", "content": {"type": "video"}})")), InputError,
                 "its content has a part of type \"video\"");
  EXPECT_REFUSED(prompts(messages(R"({"role": "user", "content": "?", "images": ["a.png"]})")),
                 InputError, "message 1: it has the field 'images', and only text is supported");
  EXPECT_THAT(prompts(messages(R"({"role": "user", "content": "?", "images": []})")),
              ElementsAre("[user]?[assistant]"));
  EXPECT_THAT(prompts(messages(ask + R"({"role": "tool", "content": [{"type": "moon", "n": 1}]})")),
              ElementsAre(HasSubstr(R"([tool][{"type": "moon", "n": 1}])")));
}

TEST_F(Conversations, TakeTextPartsWhereverTextMayStand) {
  const auto part = [](const std::string& text) {
    return R"({"type": "text", "text": ")" + text + "\"}";
  };
  const auto parts = [&](const std::string& text) {
    return "[" + part(text) + "," + part(".") + "]";
  };
  rule.format.as_chat = true;
  EXPECT_THAT(demonstrations(line({{"system", parts("s")},
                                   {"context", parts("c")},
                                   {"prompt", parts("q")},
                                   {"reasoning_content", parts("r")},
                                   {"completion", parts("a")}})),
              ElementsAre("[system]s.$[user]c.\n\nq.$[assistant]«<think>r.</think>a.$»"));
  EXPECT_THAT(demonstrations(messages(ask + R"({"role": "assistant", "content": )" + part("a") +
                                      R"(, "reasoning": )" + parts("r") + "}")),
              ElementsAre("[user]Moon?$[assistant]«<think>r.</think>a$»"));
  EXPECT_THAT(warnings(), IsEmpty());
}

TEST_F(Conversations, KeepARoleOnlyWhereTheTemplateWritesIt) {
  const std::string data = line({{"prompt", R"([{"role": "developer", "content": "s"},
      {"role": "Human", "content": "q"}, {"role": "ipython", "content": "r"}])"}});
  const std::string narrated = line({{"prompt", R"([{"role": "narrator", "content": "n"}])"}});
  EXPECT_THAT(prompts(data + narrated),
              ElementsAre("[system]s[user]q[ipython]r[assistant]", "[narrator]n[assistant]"));
  use_turn("{{ m.content }}", "if m.role in ['developer', 'user', 'tool']");
  EXPECT_THAT(prompts(data), ElementsAre("[developer]s[user]q[tool]r[assistant]"));
  EXPECT_REFUSED(prompts(narrated), InputError, "message 1 has the role \"narrator\"");
  EXPECT_THAT(warnings(), IsEmpty());
}

TEST_F(Conversations, GiveToolCallsTheFormThatTheTemplateReads) {
  const std::string start = "[user]Moon?$[assistant]«Moon";
  for (const char* form : {"{{ c.function.name }}{{ c.function.arguments | tojson }}",
                           "{{ c.name }}{{ c.arguments | tojson }}"}) {
    use_calls(form);
    EXPECT_THAT(demonstrations(call), ElementsAre(start + R"({"day": 3}$»)")) << form;
  }
  use_turn(
      "{% if m.content is none %}{% for c in m.tool_calls %}"
      "{{ c.function.name + c.function.arguments }}{% endfor %}{% else %}{{ m.content }}{% endif "
      "%}");
  EXPECT_THAT(demonstrations(call + messages(R"({"from": "human", "value": "Moon?"},
          {"from": "function_call", "value": "{\"name\": \"Moon\", \"arguments\": {\"day\":3}}"})")),
              ElementsAre(start + R"({"day":3}$»)", start + R"({"day": 3}$»)"));
  EXPECT_THAT(warnings(), IsEmpty());
}

TEST_F(Conversations, GetCallIdsThatTheTemplateAccepts) {
  use_turn(
      "{{ m.tool_call_id }}{{ m.content }}{% for c in m.tool_calls or [] %}"
      "{% if c.id | length != 9 %}{{ raise_exception('Bad id') }}{% endif %}"
      "{{ c.function.name }} {{ c.id }}{% endfor %}");
  const auto with_id = [&](const std::string& id) {
    return messages(ask + R"({"role": "assistant", "tool_calls": [{"function": {"name": "Moon"},
        "id": )" + id +
                    R"(}]}, {"role": "tool", "content": "Full", "tool_call_id": )" + id + "}");
  };
  const auto made = HasSubstr("Moon call00001[tool]call00001Full");
  EXPECT_THAT(
      prompts(with_id("null") + with_id(R"("call_OpenAiWritesThese")") + with_id(R"("abcdefghi")")),
      ElementsAre(made, made, HasSubstr("Moon abcdefghi[tool]abcdefghiFull")));
}

TEST_F(Conversations, ReportWhatTheTemplateLeavesOut) {
  demonstrations(conversation({"u:a", "a:b"}) + call + call);
  EXPECT_THAT(warnings(), ElementsAre(AllOf(
                              HasSubstr("2 of 3 records: the chat template leaves out tool calls"),
                              HasSubstr("p.jsonl:2: \"Moon\""), HasSubstr("data.chat_template"))));
  use_turn("{{ m.content }}", "if m.role in ['user', 'assistant']");
  EXPECT_THAT(demonstrations(line({{"tools", R"([{"name": "Moon"}])"},
                                   {"messages", R"([{"role": "system", "content": "Be brief."},)" +
                                                    ask + R"({"role": "tool", "content": "Full"},
                                      {"role": "assistant", "content": "Yes"},
                                      {"role": "user", "content": "Thanks"}])"}})),
              ElementsAre("[user]Moon?$[assistant]«Yes$»"));
  EXPECT_THAT(warnings(), ElementsAre(HasSubstr("a tool's result"), HasSubstr("\"Thanks\""),
                                      HasSubstr("the tools"), HasSubstr("\"Be brief.\"")));
}

TEST_F(Conversations, ReportLikelyFieldsOfAMessage) {
  const std::string data = messages(ask + R"({"role": "assistant", "content": "", "refusal": null,
      "thinking": true, "functions": "[]", "function_calls": "moon(day=3) "})");
  demonstrations(data);
  EXPECT_THAT(warnings(), ElementsAre(HasSubstr("leaves out a message's field 'function_calls'")));
  use_turn("{{ m.content }}{{ m.function_calls }}");
  demonstrations(data);
  EXPECT_THAT(warnings(), IsEmpty());
}

TEST_F(Conversations, MayBeTrimmedOrEscapedWithoutAWarning) {
  for (const char* body : {"{{ m.content | trim }}", "{{ m.content | tojson }}",
                           "{{ m.content | tojson(ensure_ascii=true) }}",
                           "{{ m.content.replace('\\r\\n', '\\n') }}"}) {
    use_turn(body);
    prompts(conversation({"u: \"é\"\r\nC:\\new\t😀 "}));
    EXPECT_THAT(warnings(), IsEmpty()) << body;
  }
}

TEST_F(Conversations, KeepTheReasoningOfTheLastTurn) {
  use_turn(cut_reasoning);
  const std::string two =
      conversation({"u:a", "a:<think>Why</think>b", "u:c", "a:<think>So</think>d"});
  EXPECT_THAT(demonstrations(two),
              ElementsAre("[user]a$[assistant]«b$»[user]c$[assistant]«<think>So</think>d$»"));
  EXPECT_THAT(warnings(), ElementsAre(AllOf(HasSubstr("\"Why\""), HasSubstr("keep_reasoning"))));
  rule.format.keep_reasoning = KeepReasoning::kAll;
  EXPECT_THAT(demonstrations(two), ElementsAre(HasSubstr("«<think>Why</think>b$»")));
  EXPECT_THAT(preferences(line({{"prompt", R"("a")"},
                                {"chosen", chat({"a:<think>Sum</think>7"})},
                                {"rejected", R"([{"role": "assistant", "content": "7",
                                                  "thinking": "Guess"}])"}})),
              ElementsAre("[user]a$[assistant]«<think>Sum</think>7$»«<think>Guess</think>7$»"));
  EXPECT_THAT(warnings(), IsEmpty());
}

TEST_F(Conversations, BlameTheTemplateForReasoningThatNoSettingKeeps) {
  use_turn("{% if m.tool_calls %}{{ m.tool_calls | tojson }}{% else %}{{ m.content }}{% endif %}");
  demonstrations(messages(ask + R"({"role": "assistant", "reasoning": "Look it up",
                                    "tool_calls": [{"name": "Moon"}]})"));
  EXPECT_THAT(warnings(), ElementsAre(AllOf(HasSubstr("leaves out the assistant's reasoning"),
                                            HasSubstr("data.chat_template"))));
}

TEST_F(Conversations, LeaveTheOpeningOfReasoningToTheGenerationPrompt) {
  use_turn(cut_reasoning, "", "<think>\n");
  const std::string expected = "[user]Moon?$[assistant]<think>\n«So\n</think>\n\nYes$»";
  EXPECT_THAT(
      demonstrations(messages(ask + R"({"role": "gpt", "content": "Yes", "reasoning": "So"})") +
                     conversation({"u:Moon?", "a:So\n</think>\n\nYes"})),
      ElementsAre(expected, expected));
}

TEST_F(Conversations, MoveReasoningIntoTheTemplatesField) {
  use_turn("{% if m.thinking %}({{ m.thinking }}){% endif %}{{ m.content }}");
  EXPECT_THAT(
      demonstrations(messages(ask + R"({"role": "ai", "content": "Yes", "reasoning": "So"})") +
                     conversation({"u:Moon?", "a:<think>So</think> Yes"})),
      ElementsAre(EndsWith("«(So)Yes$»"), EndsWith("«(So)Yes$»")));
}

TEST_F(Conversations, HonourLossFlags) {
  const auto flagged = [&](const std::string& flag) {
    return messages(ask + R"({"role": "assistant", "content": "No", )" + flag + "}," + ask +
                    R"({"role": "assistant", "content": "Yes"})");
  };
  EXPECT_THAT(
      demonstrations(flagged(R"("loss_mask": 0)") + flagged(R"("weight": 0.5)") +
                     messages(ask + R"({"role": "gpt", "content": "", "train": false})")),
      ElementsAre("[user]Moon?$[assistant]No$[user]Moon?$[assistant]«Yes$»", HasSubstr("«No$»")));
  EXPECT_THAT(warnings(), ElementsAre(HasSubstr("1 of 3 records: a turn's weight is neither"),
                                      HasSubstr("1 of 3 records: no turn is marked")));
  EXPECT_REFUSED(demonstrations(flagged(R"("loss": "maybe")")), InputError,
                 "message 2: 'loss' must be true, false, 1 or 0");
}

TEST_F(Conversations, GoOnInAPrefilledTurn) {
  const std::string prompt = chat({"u:a", "a:First: "});
  EXPECT_THAT(prompts(line({{"prompt", prompt}}) +
                      line({{"prompt", prompt}, {"continue_final_message", "false"}})),
              ElementsAre("[user]a[assistant]First: ", "[user]a[assistant]First: [assistant]"));
  EXPECT_THAT(demonstrations(line({{"prompt", prompt}, {"completion", R"("b")"}})),
              ElementsAre("[user]a$[assistant]First: «b$»"));
  EXPECT_THAT(preferences(line(
                  {{"prompt", prompt}, {"chosen", chat({"a:b"})}, {"rejected", chat({"a:c"})}})),
              ElementsAre("[user]a$[assistant]First: «b$»«c$»"));
  use_turn("{% if m.role == 'assistant' %}<think></think>{% endif %}{{ m.content | trim }}");
  EXPECT_THAT(
      prompts(line({{"prompt", prompt}}) + line({{"prompt", chat({"u:a", "a:<think>Hm"})}})),
      ElementsAre(EndsWith("]<think></think>First:"), "[user]a[assistant]<think>Hm"));
  EXPECT_THAT(warnings(), IsEmpty());
}

TEST_F(Conversations, TrainOnlyTheReasoningThatThePromptLeavesOpen) {
  const auto record = [&](const std::string& prefill, const std::string& completion) {
    return line({{"prompt", "[" + ask + R"({"role": "assistant", )" + prefill + "}]"},
                 {"completion", R"({"role": "assistant", )" + completion + "}"}});
  };
  EXPECT_THAT(
      demonstrations(record(R"("reasoning": "So")", R"("content": "Yes")") +
                     record(R"("content": "<think>\n")", R"("reasoning": "So", "content": "Yes")")),
      ElementsAre(EndsWith("]<think>So</think>«Yes$»"),
                  EndsWith("]<think>\n«So\n</think>\n\nYes$»")));
  EXPECT_THAT(warnings(), IsEmpty());
}

TEST_F(Conversations, MayRepeatThePromptInAnotherSpelling) {
  const auto pair = [](const Texts& prompt, Texts whole, const std::string& start = "") {
    whole.push_back("a:" + start + "x");
    const std::string chosen = chat(whole);
    whole.back().back() = 'y';
    return line({{"prompt", chat(prompt)}, {"chosen", chosen}, {"rejected", chat(whole)}});
  };
  const std::string expected = "[system]s$[user]q$[assistant]«x$»«y$»";
  EXPECT_THAT(preferences(pair({"s:s", "u:q"}, {"u:q"}) + pair({"u:q"}, {"s:s", "u:q"}) +
                          pair({"u:q", "a:So "}, {"u:q"}, "So ")),
              ElementsAre(expected, expected, "[user]q$[assistant]So «x$»«y$»"));
  const std::string flagged = "[" + ask + R"({"role": "gpt", "content": "No", "weight": 0},)" +
                              ask + R"({"role": "gpt", "content": "Yes"}])";
  EXPECT_THAT(demonstrations(line(
                  {{"prompt", chat({"u:Moon?", "a:No", "u:Moon?"})}, {"completion", flagged}})),
              ElementsAre("[user]Moon?$[assistant]No$[user]Moon?$[assistant]«Yes$»"));
  EXPECT_THAT(warnings(), IsEmpty());
}

TEST_F(Conversations, TakeSystemHistoryAndContextColumns) {
  const std::string data = R"({"instruction": "Sum up", "context": "Text", "output": "Done",
      "System": "Brief", "history": [["Hi", "Hello"]]})"_json.dump();
  EXPECT_THAT(demonstrations(data), ElementsAre("Sum up\n\nText«Done$»"));
  EXPECT_THAT(warnings(), ElementsAre(AllOf(HasSubstr("'system'"), HasSubstr("data.as_chat")),
                                      HasSubstr("'history'")));
  rule.format = {.as_chat = true, .system_prompt = "The job's"};
  EXPECT_THAT(demonstrations(data), ElementsAre("[system]Brief$[user]Hi$[assistant]«Hello$»"
                                                "[user]Sum up\n\nText$[assistant]«Done$»"));
  rule.keys.ignored = {"system", "history", "context"};
  EXPECT_THAT(prompts(data), ElementsAre("[system]The job's[user]Sum up[assistant]"));
  EXPECT_THAT(warnings(), IsEmpty());
}

TEST_F(Conversations, TakeOptionalColumnsUnderASpreadsheetsHeaders) {
  rule.format.as_chat = true;
  file_name = "p.csv";
  use_turn("{{ m.content }}", "", "{{ enable_thinking }}");
  const std::string data = "Question,System Prompt,enable-thinking\nq,s,FALSE\n";
  EXPECT_THAT(prompts(data), ElementsAre("[system]s[user]q[assistant]False"));
  rule.keys.ignored = {"System Prompt"};
  EXPECT_THAT(prompts(data), ElementsAre("[user]q[assistant]False"));
}

TEST_F(Conversations, ThatAreWholeTakeANamedContext) {
  const std::string whole = chat({"u:q", "a:x"});
  const std::string data = line({{"messages", whole}, {"context", R"("Text")"}});
  demonstrations(data);
  EXPECT_THAT(warnings(), ElementsAre(HasSubstr("data.context_key")));
  rule.keys.context = "context";
  EXPECT_THAT(demonstrations(data), ElementsAre("[user]Text\n\nq$[assistant]«x$»"));
  for (const std::string& prompt : {std::string(R"("q")"), chat({"u:q"})}) {
    EXPECT_THAT(preferences(line({{"prompt", prompt},
                                  {"chosen", whole},
                                  {"rejected", chat({"u:q", "a:y"})},
                                  {"context", R"("Text")"}})),
                ElementsAre("[user]Text\n\nq$[assistant]«x$»«y$»"));
  }
  EXPECT_THAT(warnings(), IsEmpty());
}

TEST_F(Conversations, ReportLikelyColumnsUntilTheJobNamesThem) {
  rule.format.as_chat = true;
  const std::string data =
      R"({"question": "Who?", "passage": "Ann came.", "rationale": "It says so", "answer": "Ann"})";
  demonstrations(data);
  EXPECT_THAT(warnings(),
              ElementsAre(AllOf(HasSubstr("'passage'"), HasSubstr("data.context_key")),
                          AllOf(HasSubstr("'rationale'"), HasSubstr("data.reasoning_key"))));
  rule.keys.context = "passage";
  rule.keys.reasoning = "rationale";
  EXPECT_THAT(demonstrations(data),
              ElementsAre("[user]Ann came.\n\nWho?$[assistant]«<think>It says so</think>Ann$»"));
  EXPECT_THAT(warnings(), IsEmpty());
}

TEST_F(Conversations, ReportAPromptThatTheResponseReplaces) {
  const auto pair = [](const std::string& column, const std::string& prompt) {
    return line({{column, prompt},
                 {"chosen", chat({"u:Why?", "a:x"})},
                 {"rejected", chat({"u:Why?", "a:y"})}});
  };
  preferences(pair("prompt", R"("Why?")") + pair("prompt", R"("Be brief.")"));
  EXPECT_THAT(warnings(), ElementsAre(HasSubstr("1 of 2 records: the column 'prompt' does not")));
  preferences(pair("messages", chat({"u:Why?", "a:x"})));
  EXPECT_THAT(warnings(), IsEmpty());
  const std::string data =
      line({{"messages", chat({"u:a", "a:First: "})}, {"completion", R"("b")"}});
  EXPECT_THAT(demonstrations(data), ElementsAre("[user]a$[assistant]«b$»"));
  EXPECT_THAT(warnings(), ElementsAre(AllOf(HasSubstr("First:"), HasSubstr("continue_final"))));
  rule.keys.ignored = {"messages"};
  demonstrations(data);
  EXPECT_THAT(warnings(), IsEmpty());
}

TEST_F(Conversations, TakeTheThinkingSwitchFromAColumn) {
  rule.format.as_chat = true;
  file_name = "p.csv";
  const std::string data = "prompt,enable_thinking\na,False\nb,TRUE\nc,\n";
  for (const std::string variable : {"enable_thinking", "thinking"}) {
    use_turn("{{ m.content }}", "", "{{ " + variable + " }}");
    EXPECT_THAT(prompts(data), ElementsAre(EndsWith("]False"), EndsWith("]True"), EndsWith("]")));
  }
  EXPECT_THAT(warnings(), IsEmpty());
  use_turn("{{ m.content }}");
  prompts(data);
  EXPECT_THAT(warnings(), ElementsAre(HasSubstr("2 of 3 records: enable_thinking is set, but")));
}

TEST_F(Conversations, ReadTemplateVariablesAsTheirColumns) {
  use_turn("{{ m.content }}{% for t in tools or [] %} {{ t.function.name }}{% endfor %}", "",
           "{{ enable_thinking }}");
  const auto with = [](const std::string& variables) {
    return line({{"prompt", chat({"u:a"})}, {"chat_template_kwargs", variables}});
  };
  EXPECT_THAT(prompts(with(R"({"enable_thinking": 0, "tools": "[{\"name\": \"Moon\"}]"})") +
                      with(R"({"enable_thinking": "false", "tools": ""})")),
              ElementsAre("[user]a Moon[assistant]False", "[user]a[assistant]False"));
  EXPECT_REFUSED(prompts(with(R"({"tools": "Moon"})")), InputError, "'tools': expected a list");
  rule.format.template_variables = {{"tools", false}};
  EXPECT_THAT(prompts(conversation({"u:a"})), ElementsAre("[user]a[assistant]"));
}

TEST_F(Conversations, AsTextGetOneBos) {
  Json tokenizer = read_json_file(model.path() / "tokenizer.json");
  tokenizer["post_processor"] = R"({"type": "TemplateProcessing",
      "single": [{"SpecialToken": {"id": "bos"}}, {"Sequence": {"id": "A"}}],
      "special_tokens": {"bos": {"ids": [256]}}})"_json;
  model.write("tokenizer.json", tokenizer.dump());
  EXPECT_THAT(demonstrations(R"({"prompt": "<|endoftext|>a", "completion": "b"})"
                             "\n"
                             R"({"prompt": "a", "completion": "bb"})"),
              ElementsAre("$a«b$»", "$a«bb$»"));
}

TEST_F(Conversations, InACellMayBeOneMessageInAnyLayout) {
  file_name = "p.csv";
  EXPECT_THAT(demonstrations(R"(prompt,completion
"[{""role"" : ""user"", ""content"" : ""q""}]","{""from"": ""gpt"", ""value"": ""a""}"
q,"{""from"": ""USD"", ""value"": 3}")"),
              ElementsAre("[user]q$[assistant]«a$»", R"(q«{"from": "USD", "value": 3}$»)"));
}

TEST_F(Conversations, InTsvStayApartOrAreRefused) {
  file_name = "p.tsv";
  EXPECT_REFUSED(prompts("prompt\tlabel\n\"Go on\t1\nStop\t2\nA nail of 5\"\t3\n"), InputError,
                 "p.tsv:2: a cell starts with a quote that a later line closes");
  for (const std::string between : {" \n", "\t\t\n", "\tWait\t2\n"}) {
    EXPECT_REFUSED(prompts("id\tprompt\tlabel\n1\t\"Go\t1\n" + between + "3\tOf 5\"\t3\n"),
                   InputError, "p.tsv:2: a cell starts with a quote that a later line closes");
  }
  EXPECT_THAT(prompts("id\tprompt\n1\t\"a\nb\"\n2\t\"if x:\n\ty\"\n"),
              ElementsAre("a\nb", "if x:\n\ty"));
}

}  // namespace
}  // namespace ebb::testing
