// The formats whose arguments are nested literals. Gemma 4 writes `call:f{key:<|"|>text<|"|>}`, and
// OLMo 3 writes `f(key="text")` with values in JSON or in Python. Nothing is ever evaluated.
#include "episodes/tool_call_readers.h"

namespace ebb::detail::call_syntax {
namespace {

enum class Dialect { kGemma, kPython };

/// It leaves room for the messages and requests that will hold the arguments.
constexpr size_t kMaxDepth = kMaxJsonDepth / 2;

/// Gemma's quote is a token of its own, so nothing in a string is escaped.
std::string read_gemma_string(std::string_view& rest) {
  const size_t end = find_text(rest, kGemmaQuote);
  std::string text(rest.substr(0, end));
  rest.remove_prefix(text.size());
  require_input(take(rest, kGemmaQuote), "a string is not closed by ", kGemmaQuote);
  return text;
}

/// Spells the start of a Python string's text as JSON does. It takes one byte or one escape.
std::string take_as_json(std::string_view& rest) {
  const char letter = rest.front();
  rest.remove_prefix(1);
  if (letter == '"' || static_cast<unsigned char>(letter) < ' ') {
    const std::string quoted = Json(std::string(1, letter)).dump();
    return quoted.substr(1, quoted.size() - 2);
  }
  if (letter != '\\' || rest.empty()) return {letter};
  const char escape = rest.front();
  require_input(std::string_view("01234567avNU\n").find(escape) == kNowhere,
                "a string has an escape that JSON lacks");
  if (std::string_view("'\"\\bfnrtux").find(escape) == kNowhere) return R"(\\)";
  rest.remove_prefix(1);
  return escape == '\'' ? "'" : escape == 'x' ? R"(\u00)" : std::string{letter, escape};
}

Json read_python_string(std::string_view& rest, std::string_view quote) {
  std::string json = "\"";
  while (!rest.empty() && !rest.starts_with(quote)) json += take_as_json(rest);
  require_input(take(rest, quote), "a string is not closed by ", quote);
  return parse_json(json + '"', "a string");
}

Json read_scalar(std::string_view& rest) {
  const std::string_view word = take_until(rest, ",:<()[]{}\"'");
  if (word == "None") return {};
  if (word == "True" || word == "False") return word == "True";
  require_input(Json::accept(word), "expected a value, found ", excerpt(word));
  return Json::parse(word);
}

/// Reads items with commas between them, and then `close`.
template <typename ReadItem>
void read_items(std::string_view& rest, std::string_view close, const ReadItem& read_item) {
  while (!take(rest, close)) {
    read_item();
    require_input(take(rest, ",") || trim_start(rest).starts_with(close), "expected ',' or '",
                  close, "' after a value");
  }
}

Json read_literal(std::string_view& rest, Dialect dialect, size_t depth);

std::string read_key(std::string_view& rest, Dialect dialect, size_t depth) {
  const bool is_bare = dialect == Dialect::kGemma && !trim_start(rest).starts_with(kGemmaQuote);
  const Json key = is_bare ? Json(take_until(rest, ":,<{}")) : read_literal(rest, dialect, depth);
  require_input(key.is_string() && take(rest, ":"), "expected a key and ':'");
  return key.get<std::string>();
}

Json read_literal(std::string_view& rest, Dialect dialect, size_t depth) {
  require_input(depth < kMaxDepth, "the arguments are nested too deeply");
  if (take(rest, "{")) {
    JsonMembers members;
    read_items(rest, "}", [&] {
      std::string key = read_key(rest, dialect, depth + 1);
      members.emplace_back(std::move(key), read_literal(rest, dialect, depth + 1));
    });
    return make_json_object(std::move(members));
  }
  if (take(rest, "[")) {
    Json items = Json::array();
    read_items(rest, "]", [&] { items.push_back(read_literal(rest, dialect, depth + 1)); });
    return items;
  }
  if (dialect == Dialect::kGemma) {
    return take(rest, kGemmaQuote) ? Json(read_gemma_string(rest)) : read_scalar(rest);
  }
  for (const std::string_view quote : {R"(""")", "'''", R"(")", "'"}) {
    if (take(rest, quote)) return read_python_string(rest, quote);
  }
  return read_scalar(rest);
}

ToolCall read_python_call(std::string_view& rest) {
  std::string name = read_name(rest);
  require_input(take(rest, "("), "expected '(' after the function's name");
  JsonMembers arguments;
  read_items(rest, ")", [&] {
    std::string key = read_name(rest);
    require_input(take(rest, "="), "expected each argument as NAME=VALUE");
    arguments.emplace_back(std::move(key), read_literal(rest, Dialect::kPython, 1));
  });
  return {std::move(name), make_json_object(std::move(arguments))};
}

}  // namespace

ToolCall read_gemma4_call(std::string_view& rest) {
  require_input(take(rest, "call:"), "expected call:NAME");
  std::string name = read_name(rest);
  require_input(trim_start(rest).starts_with('{'), "expected '{' after the function's name");
  return {std::move(name), read_literal(rest, Dialect::kGemma, 0)};
}

std::vector<ToolCall> read_olmo3_calls(std::string_view& rest) {
  std::vector<ToolCall> calls;
  do {
    calls.push_back(read_python_call(rest));
  } while (!trim_start(rest).empty() && !trim_start(rest).starts_with('<'));
  return calls;
}

}  // namespace ebb::detail::call_syntax
