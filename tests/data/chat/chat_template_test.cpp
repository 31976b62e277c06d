#include "data/chat/chat_template.h"

#include "core/json.h"
#include "tests/support/files.h"

namespace ebb::testing {
namespace {

class ChatTemplateFiles : public ::testing::Test {
 protected:
  std::string render(const Json& variables = Json::object()) const {
    return ChatTemplate::load(folder.path()).render(messages, true, variables);
  }

  TempDir folder;
  Json messages = Json::parse(R"([{"role": "user", "content": "Hi"}])");
};

TEST_F(ChatTemplateFiles, PrefersTheTemplatesOwnFile) {
  EXPECT_REFUSED(render(), InputError, "has no chat template");
  folder.write("tokenizer_config.json", R"({"chat_template": "in the config"})");
  EXPECT_EQ(render(), "in the config");
  folder.write("chat_template.jinja", "in the file");
  EXPECT_EQ(render(), "in the file");
}

TEST_F(ChatTemplateFiles, ChoosesAmongNamedTemplates) {
  folder.write("tokenizer_config.json", R"({"chat_template": [
      {"name": "rag", "template": "{% include 'x' %}"},
      {"name": "tool_use", "template": "{{ tools }}"},
      {"name": "default", "template": "plain"}]})");
  EXPECT_EQ(render(), "plain");
  EXPECT_EQ(render({{"tools", Json::array()}}), "[]");
  folder.write("tokenizer_config.json", R"({"chat_template": [{"name": "rag", "template": ""}]})");
  EXPECT_REFUSED(render(), InputError, "a template named 'default'");
}

TEST_F(ChatTemplateFiles, FindsTheSpecialTokens) {
  folder.write("chat_template.jinja", "{{ bos_token }} {{ eos_token }} {{ unk_token is defined }}");
  folder.write("config.json", R"({"model_type": "gpt2"})");
  EXPECT_EQ(render(), "<|endoftext|> <|endoftext|> True");
  folder.write("tokenizer_config.json",
               R"({"bos_token": {"content": "B"}, "eos_token": "E", "unk_token": null})");
  EXPECT_EQ(render(), "B E False");
  folder.write("special_tokens_map.json", R"({"eos_token": "F"})");
  EXPECT_EQ(render(), "B F False");
  EXPECT_EQ(render({{"bos_token", "C"}}), "C F False");
}

TEST_F(ChatTemplateFiles, NamesTheConfigInErrors) {
  folder.write("tokenizer_config.json", R"({"chat_template": "\n{{ a.b }}"})");
  EXPECT_REFUSED(render(), InputError, "tokenizer_config.json (chat_template):2: 'a' is undefined");
}

TEST_F(ChatTemplateFiles, RefusesWhatIsNotAConversation) {
  folder.write("chat_template.jinja", "anything");
  for (const auto& [given, error] : std::map<std::string, std::string>{
           {R"("Hi")", "found string"},
           {"[]", "an empty list"},
           {R"([{"role": "user"}, {"from": "human"}])", "message 2 is not an object with"},
           {R"([{"role": "user", "id": 9223372036854775808}])", "beyond a signed 64-bit"}}) {
    messages = Json::parse(given);
    EXPECT_REFUSED(render(), InputError, error);
  }
  messages = {{{"role", "user"}, {"content", "\xFF"}}};
  EXPECT_REFUSED(render(), InputError, "not UTF-8");
}

TEST_F(ChatTemplateFiles, RendersQwen25) {
  SKIP_WITHOUT_SHARED_DIR();
  const auto qwen = ChatTemplate::load(shared_dir() / "conformance/tokenizers/qwen2.5");
  messages.insert(messages.begin(), Json{{"role", "system"}, {"content", "Be brief."}});
  const std::string turns =
      "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n";
  EXPECT_EQ(qwen.render(messages, false), turns);
  EXPECT_EQ(qwen.render(messages, true), turns + "<|im_start|>assistant\n");
}

TEST_F(ChatTemplateFiles, RendersQwen3WithoutThinking) {
  SKIP_WITHOUT_SHARED_DIR();
  folder.write("chat_template.jinja",
               read_file(shared_dir() / "conformance/chat-templates/Qwen-Qwen3-0.6B.jinja"));
  EXPECT_EQ(render({{"enable_thinking", false}}),
            "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n");
}

}  // namespace
}  // namespace ebb::testing
