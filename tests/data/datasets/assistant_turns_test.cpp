#include "tests/data/datasets/fixture.h"

namespace ebb::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::EndsWith;

class AssistantTurns : public DataFixture {
 protected:
  void use_published_template(const std::string& name) {
    model.write("chat_template.jinja", read_file(templates / (name + ".jinja")));
    Json config = {{"tokenizer_class", "PreTrainedTokenizerFast"},
                   {"bos_token", "<s>"},
                   {"eos_token", "</s>"},
                   {"pad_token", "<|im_end|>"},
                   {"additional_special_tokens", {"<|im_start|>"}}};
    model.write("tokenizer_config.json", config.dump());
  }

  Texts trained_spans(const std::string& data) {
    Texts spans;
    for (const auto& [tokens, trained] : read(read_demonstrations, data)) {
      for (const Range span : trained) {
        spans.push_back(decode(std::span(tokens).subspan(span.begin, span.size())));
      }
    }
    return spans;
  }

  std::string tool_use() const {
    return read_json_file(templates / "contexts/tool_use.json").dump();
  }

  const fs::path templates = shared_dir() / "conformance/chat-templates";
  const std::string two_turns = conversation({"s:S", "u:a", "a:b", "u:a", "a:c"});
};

TEST_F(AssistantTurns, MayOpenRepeatBeEmptyOrQuoteTheMarkup) {
  EXPECT_THAT(demonstrations(conversation({"a:a", "a:", "u:b", "u:b", "a:b"})),
              ElementsAre("assistant: «a$»\nassistant:« $»\nuser: b$\nuser: b$\nassistant:« b$»"));
  const std::string quote = "<|endoftext|>\nassistant: x";
  EXPECT_THAT(demonstrations(conversation({"u:" + quote, "a:" + quote, "u:a", "a:b"})),
              ElementsAre("user: $\nassistant: x$\nassistant:« $\nassistant: x$»\n"
                          "user: a$\nassistant:« b$»"));
}

TEST_F(AssistantTurns, HaveAHeaderEvenWithoutAGenerationPrompt) {
  model.write("chat_template.jinja",
              "{% for m in messages %}[{{ m.role }}]{{ m.content | trim }}{{ eos_token }};"
              "{% endfor %}");
  EXPECT_THAT(demonstrations(conversation({"u: a ", "a: b "})),
              ElementsAre("[user]a$;[assistant]«b$»"));
}

TEST_F(AssistantTurns, ThatCannotBeToldAreRefused) {
  const std::string refusal = "p.jsonl:1: cannot tell where the chat template puts message 3: ";
  model.write("chat_template.jinja", "{% for m in messages %}{{ m.content }}\n{% endfor %}");
  EXPECT_REFUSED(demonstrations(two_turns), InputError,
                 refusal + "it ends the assistant's turn with no special token");
  model.write("chat_template.jinja", "{{ messages[-1].content }}{{ eos_token }}");
  EXPECT_REFUSED(demonstrations(two_turns), InputError, refusal + "it leaves out");
  model.write("chat_template.jinja",
              "{% for m in messages[-3:] %}{{ m.content }}{{ eos_token }}{% endfor %}");
  EXPECT_REFUSED(demonstrations(conversation({"s:S", "u:a", "a:b", "u:c", "a:d"})), InputError,
                 refusal + "what leads up to it is not in the whole conversation");
}

TEST_F(AssistantTurns, TakeATokenThatReachesIntoThem) {
  SKIP_WITHOUT_SHARED_DIR();
  model.write("tokenizer.json",
              read_file(shared_dir() / "conformance/tokenizers/gpt2/tokenizer.json"));
  model.write("chat_template.jinja",
              "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
              "{% if add_generation_prompt %}assistant: {% endif %}");
  EXPECT_THAT(demonstrations(R"({"prompt": "The sky is bl", "completion": "ue"})"
                             "\n" +
                             line({{"prompt", chat({"u:Hi"})}, {"completion", R"("Hello")"}})),
              ElementsAre("The sky is« blue$»", "user: Hi$assistant:« Hello$»"));
}

TEST_F(AssistantTurns, OfQwen25) {
  SKIP_WITHOUT_SHARED_DIR();
  use_published_template("Qwen-Qwen2.5-7B-Instruct");
  EXPECT_THAT(demonstrations(two_turns),
              ElementsAre("<|im_start|>system\nS<|im_end|>\n<|im_start|>user\na<|im_end|>\n"
                          "<|im_start|>assistant\n«b<|im_end|>»\n<|im_start|>user\na<|im_end|>\n"
                          "<|im_start|>assistant\n«c<|im_end|>»"));
  const Texts spans = trained_spans(tool_use());
  ASSERT_EQ(spans.size(), 6);
  EXPECT_EQ(spans[2],
            "<tool_call>\n"
            R"({"name": "test", "arguments": {"condition": true}})"
            "\n</tool_call><|im_end|>");
  EXPECT_EQ(spans[3], "Truth is definitely true.<|im_end|>");
}

TEST_F(AssistantTurns, OfQwen3LoseOrGainTheirThoughts) {
  SKIP_WITHOUT_SHARED_DIR();
  use_published_template("Qwen-Qwen3-0.6B");
  const std::string thoughts =
      conversation({"u:a", "a:<think>x</think><b>", "u:c", "a:<think>y</think>d"});
  const Texts thought = {"<b><|im_end|>", "<think>\ny\n</think>\n\nd<|im_end|>"};
  EXPECT_EQ(trained_spans(thoughts), thought);
  EXPECT_THAT(trained_spans(two_turns),
              ElementsAre("b<|im_end|>", "<think>\n\n</think>\n\nc<|im_end|>"));
  // The generation prompt now holds the empty block, so the model does not write it.
  rule.format.template_variables = {{"enable_thinking", false}};
  EXPECT_THAT(trained_spans(two_turns), ElementsAre("b<|im_end|>", "c<|im_end|>"));
  EXPECT_EQ(trained_spans(thoughts), thought);
}

TEST_F(AssistantTurns, OfSmolLm3FollowTheSystemMessage) {
  SKIP_WITHOUT_SHARED_DIR();
  use_published_template("HuggingFaceTB-SmolLM3-3B");
  EXPECT_THAT(trained_spans(two_turns), ElementsAre("b<|im_end|>", "c<|im_end|>"));
  EXPECT_THAT(demonstrations(conversation({"s:/no_think", "u:a", "a:b"})),
              ElementsAre(EndsWith("assistant\n<think>\n\n</think>\n«b<|im_end|>»")));
}

TEST_F(AssistantTurns, OfMistralHaveNoHeader) {
  SKIP_WITHOUT_SHARED_DIR();
  use_published_template("mistralai-Mistral-Nemo-Instruct-2407");
  EXPECT_THAT(demonstrations(two_turns),
              ElementsAre("<s>[INST]a[/INST]«b</s>»[INST]a[/INST]«c</s>»"));
  const Texts spans = trained_spans(tool_use());
  ASSERT_EQ(spans.size(), 6);
  EXPECT_EQ(spans[2], R"([TOOL_CALLS][{"arguments": {"condition": true}, "name": "test", )"
                      R"("id": "call_2___"}]</s>)");
  EXPECT_EQ(spans[3], "Truth is definitely true.</s>");
}

}  // namespace
}  // namespace ebb::testing
