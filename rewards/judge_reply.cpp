#include "rewards/judge_reply.h"

#include <charconv>

#include "core/text.h"
#include "rewards/final_answer.h"
#include "rewards/replies.h"

namespace ebb::detail {
namespace {

using rewards::excerpt;
using rewards::PassingError;

/// "Score: 7", also in JSON or Markdown; "[[7]]"; or a reply that is only a number. The last number
/// of a reply would not do, as that of "7/10" is 10.
constexpr const char* kNumberPattern =
    R"((?i)(?|\bscore[\s"'*]*[:=][\s"'*]*([-+]?\d*\.?\d++)(?![.,]\d|e[-+]?\d))"
    R"(|\[\[\s*([-+]?\d*\.?\d+)\s*\]\]|^[\s*]*([-+]?\d*\.?\d+)[\s*.]*$))";

/// A word that ends the reply, and is alone on its line or after a colon. The last word of a reply
/// would not do, as that of "not correct" is "correct".
constexpr const char* kVerdictPattern = R"((?:^|[\n:])[^\w\n]*+(\w++)\W*+$)";

/// The text of the first choice, without the reasoning that some servers leave in it.
std::string answer_in(const std::string& body) {
  const Json reply = rewards::parse_reply(body).value_or(Json());
  const Json::json_pointer content("/choices/0/message/content");
  const Json::json_pointer finish_reason("/choices/0/finish_reason");
  if (reply.contains(finish_reason) && reply[finish_reason] == "length") {
    throw PassingError(
        "the judge ran out of tokens before it ended its reply; raise max_tokens or "
        "max_completion_tokens in the key request");
  }
  if (!reply.contains(content) || !reply[content].is_string()) {
    throw PassingError("the reply is not a chat completion with text: ", excerpt(body));
  }
  const auto& text = reply[content].get_ref<const std::string&>();
  constexpr std::string_view kEndOfReasoning = "</think>";
  const size_t end = text.rfind(kEndOfReasoning);
  return rewards::trimmed(end == std::string::npos ? text
                                                   : text.substr(end + kEndOfReasoning.size()));
}

}  // namespace

JudgeReplyReader::JudgeReplyReader(const JudgeOptions& options)
    : verdicts_(options.verdicts),
      pattern_(
          options.score_pattern.value_or(verdicts_.empty() ? kNumberPattern : kVerdictPattern)),
      expected_(options.score_pattern ? "no match of score_pattern"
                : verdicts_.empty() ? "no 'Score: N' or '[[N]]', and is not a number"
                                    : "no verdict alone on its last line, or after a final colon") {
  require_input(pattern_.groups() > 0, "score_pattern needs a group in parentheses for the score");
}

double JudgeReplyReader::score(const std::string& body) const {
  const std::string answer = answer_in(body);
  const std::optional<std::string> capture = pattern_.last_capture(answer);
  if (!capture) throw PassingError("the judge's reply has ", expected_, ": ", excerpt(answer));
  return value_of(rewards::trimmed(*capture));
}

double JudgeReplyReader::value_of(const std::string& capture) const {
  if (!verdicts_.empty()) {
    const auto verdict = verdicts_.find(lower_case(capture));
    if (verdict != verdicts_.end()) return verdict->second;
    throw PassingError("the judge answered ", excerpt(capture), ", which is not in verdicts");
  }
  double score = 0;
  const char* end = capture.data() + capture.size();
  const auto parsed =
      std::from_chars(capture.data() + (capture.starts_with('+') ? 1 : 0), end, score);
  if (parsed.ec == std::errc() && parsed.ptr == end && rewards::is_reward(score)) return score;
  throw PassingError("the judge's score ", excerpt(capture), " is not a finite number");
}

}  // namespace ebb::detail
