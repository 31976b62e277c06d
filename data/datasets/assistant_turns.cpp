#include "data/datasets/assistant_turns.h"

#include "core/error.h"
#include "data/datasets/json_values.h"
#include "data/datasets/messages.h"

namespace ebb::datasets {
namespace {

constexpr size_t kNowhere = std::string::npos;
const std::string kBeforeMark = "@ebb-before@";
const std::string kTurnMark = "@ebb-turn@";

size_t find_mark(const std::string& text, const std::string& mark) {
  const size_t at = text.rfind(mark);
  require_input(at != kNowhere,
                "it leaves out or changes what a message says; set data.chat_template to another");
  return at;
}

int64_t count_in_strings(const Json& value, const std::string& part) {
  int64_t count = 0;
  if (value.is_structured()) {
    for (const Json& item : value) count += count_in_strings(item, part);
  } else if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    for (size_t at = 0; (at = detail::find_text(text, part, at)) != kNowhere; at += part.size())
      ++count;
  }
  return count;
}

std::optional<TokenId> call_end_token(TextEncoder& encoder) {
  const Tokens ids = encoder.tokenizer().encode(encoder.conventions().call_end, false);
  return ids.size() == 1 ? std::optional(ids[0]) : std::nullopt;
}

/// What a template writes around one turn.
struct Surroundings {
  std::string lead;     ///< The message before and the header.
  std::string opening;  ///< More header that a turn may have, such as an empty think block.
  std::string after;    ///< From the end of the content into a following message.
};

class TurnFinder {
 public:
  TurnFinder(const std::string& text, const Json& messages, const Json& variables,
             TextEncoder& encoder)
      : text_(text), messages_(messages), variables_(variables), encoder_(encoder) {}

  std::vector<Turn> find_all() {
    for (int64_t index = 0; index < std::ssize(messages_); ++index) {
      if (has_role(messages_[index], kAssistant)) {
        with_context(concat("cannot tell where the chat template puts message ", index + 1),
                     [&] { turns_.push_back(locate(index)); });
      } else if (has_role(messages_[index], kUser)) {
        last_user_ = index;
      }
    }
    return turns_;
  }

 private:
  bool follows_own_turn(int64_t index) const {
    return !turns_.empty() && turns_.back().message == index - 1;
  }

  /// The shortest valid conversation that ends as the messages before `index` do.
  Json context_of(int64_t index) const {
    const int64_t first =
        std::max({int64_t{0}, last_user_, turns_.empty() ? 0 : turns_.back().message});
    Json context = Json::array();
    if (first > 0 && has_role(messages_[0], kSystem)) context.push_back(messages_[0]);
    if (last_user_ >= 0 && last_user_ < first) context.push_back(make_message(kUser, "?"));
    for (int64_t at = first; at < index; ++at) context.push_back(messages_[at]);
    return context;
  }

  Surroundings surroundings_of(int64_t index) {
    const Json context = context_of(index);
    Json marked = context;
    if (follows_own_turn(index)) {
      marked.back() = make_message(kAssistant, kBeforeMark);
    } else if (index > 0) {
      marked.back()["content"] = kBeforeMark;
    }
    // With a message after it, the turn has the least header that the template gives any.
    Json continued = marked;
    continued.push_back(make_message(kAssistant, kTurnMark));
    continued.push_back(make_message(kUser, "?"));
    const std::string answered = encoder_.render(continued, false, variables_);
    const size_t turn = find_mark(answered, kTurnMark);
    Surroundings around{answered.substr(0, turn), "", answered.substr(turn + kTurnMark.size())};
    if (index == 0) return around;

    const std::string header =
        around.lead.substr(find_mark(around.lead, kBeforeMark) + kBeforeMark.size());
    const std::string asking = encoder_.render(marked, true, variables_);
    const size_t before = find_mark(asking, kBeforeMark);
    const std::string cue = asking.substr(before + kBeforeMark.size());
    const size_t shared = common_prefix(header, cue);
    around.lead = cue.substr(0, shared);
    around.opening = cue.substr(shared);
    if (!follows_own_turn(index)) {
      const std::string asked = encoder_.render(context, true, variables_);
      const size_t content = std::min(before, common_prefix(asked, asking));
      require_input(asked.ends_with(around.opening), "its header depends on the message before");
      around.lead = asked.substr(0, asked.size() - around.opening.size()).substr(content);
    }
    const bool lacks_generation_prompt = header.find_first_not_of(" \n", shared) != kNowhere &&
                                         asking == encoder_.render(marked, false, variables_);
    if (lacks_generation_prompt) around.opening = header.substr(shared);
    return around;
  }

  std::optional<TokenId> first_special_token(const std::string& text) const {
    const Tokenizer& tokenizer = encoder_.tokenizer();
    for (const TokenId id : tokenizer.encode(text, false)) {
      if (id == tokenizer.eos_id() || is_special(id, tokenizer)) return id;
    }
    return std::nullopt;
  }

  bool is_last(int64_t index) const { return index + 1 == std::ssize(messages_); }

  /// Some templates have one token for a turn with calls, and another for the last turn.
  TokenId end_token(int64_t index, const std::string& after) const {
    const detail::ChatConventions& form = encoder_.conventions();
    std::optional<TokenId> id;
    if (messages_[index].contains(kToolCallsField)) id = call_end_token(encoder_);
    if (!id && is_last(index)) id = first_special_token(form.after_last_turn.value_or(""));
    if (!id) id = first_special_token(after);
    require_input(id.has_value(), "it ends the assistant's turn with no special token");
    return *id;
  }

  bool is_left_open(int64_t index) const {
    const std::optional<std::string>& after = encoder_.conventions().after_last_turn;
    return is_last(index) && after && detail::trimmed(*after).empty();
  }

  Turn locate(int64_t index) {
    const Surroundings around = surroundings_of(index);
    const size_t searched = turns_.empty() ? 0 : turns_.back().end_token;
    const size_t lead = detail::find_text(text_, around.lead, searched);
    require_input(lead != kNowhere, "what leads up to it is not in the whole conversation");
    Turn turn{.message = index, .begin = lead + around.lead.size()};
    if (std::string_view(text_).substr(turn.begin).starts_with(around.opening)) {
      turn.begin += around.opening.size();
    }
    turn.end_id = end_token(index, around.after);
    const std::string end = encoder_.tokenizer().decode({&turn.end_id, 1}, false);
    turn.quoted_ends = count_in_strings(messages_[index], end);
    if (is_left_open(index)) {
      turn.end_token = text_.size();
      return turn;
    }
    size_t from = turn.begin;
    for (int64_t seen = 0; seen <= turn.quoted_ends; ++seen) {
      turn.end_token = detail::find_text(text_, end, from);
      require_input(turn.end_token != kNowhere, "no ", end, " ends it");
      from = turn.end_token + end.size();
    }
    return turn;
  }

  const std::string& text_;
  const Json& messages_;
  const Json& variables_;
  TextEncoder& encoder_;
  std::vector<Turn> turns_;
  int64_t last_user_ = -1;
};

}  // namespace

std::vector<Turn> find_assistant_turns(const std::string& text, const Json& messages,
                                       const Json& variables, TextEncoder& encoder) {
  return TurnFinder(text, messages, variables, encoder).find_all();
}

Tokens turn_end_tokens(const Json& variables, TextEncoder& encoder) {
  Tokens ends;
  try {
    Json messages = {make_message(kUser, "Hello."), make_message(kAssistant, "Good day."),
                     make_message(kUser, "Thanks.")};
    std::string text = encoder.render(messages, /*add_generation_prompt=*/false, variables);
    ends.push_back(find_assistant_turns(text, messages, variables, encoder).at(0).end_id);

    messages.erase(2);
    const std::string& reasoning = encoder.conventions().reasoning_field;
    if (!reasoning.empty()) messages[1][reasoning] = "A greeting.";
    text = encoder.render(messages, /*add_generation_prompt=*/false, variables);
    const Turn last = find_assistant_turns(text, messages, variables, encoder).at(0);
    // gpt-oss's `<|end|>` ends an earlier turn, but in a new turn it only ends the reasoning.
    if (text.find(encoder.tokenizer().decode(ends, false), last.begin) < last.end_token)
      ends.clear();
    for (const std::optional<TokenId> end : {std::optional(last.end_id), call_end_token(encoder)}) {
      if (end && std::ranges::count(ends, *end) == 0) ends.push_back(*end);
    }
  } catch (const InputError&) {
    return ends;
  }
  return ends;
}

bool is_special(TokenId id, const Tokenizer& tokenizer) {
  return tokenizer.decode({&id, 1}, true) != tokenizer.decode({&id, 1}, false);
}

}  // namespace ebb::datasets
