// The body of a request to the chat endpoint, parsed and then turned into a prompt.
#include "episodes/chat_model.h"
#include "tests/fuzz/input_folder.h"

namespace {

using namespace ebb;
using namespace ebb::detail;

constexpr std::string_view kTemplate = R"({{ tools | tojson }}{{ enable_thinking }}
{% for m in messages %}{{ m.role }}: {{ m.reasoning_content }}{{ m.content }}
{% for c in m.tool_calls or [] %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}
{% endfor %})";

ChatModel make_model() {
  const fuzz::InputFolder folder(reinterpret_cast<const uint8_t*>(kTemplate.data()),
                                 kTemplate.size(), {"chat_template.jinja"});
  return {"model", TextEncoder(Tokenizer::generated(300), folder.path()), 4096, 300};
}

/// Any exception but an ApiError with status 400 is a finding.
template <typename Work>
void answer(const Work& work) {
  try {
    work();
  } catch (const ApiError& error) {
    require(error.status() == 400 && Json::accept(error.body()), "the error is malformed");
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const ChatModel kModel = make_model();
  const std::string_view body(reinterpret_cast<const char*>(data), size);
  answer([&] { kModel.encode(parse_chat_request(body).conversation); });
  answer([&] { parse_tokenize_request(body); });
  return 0;
}
