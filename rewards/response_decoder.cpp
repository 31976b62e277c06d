#include "rewards/response_decoder.h"

#include <algorithm>
#include <utility>

#include "core/log.h"
#include "rewards/replies.h"

namespace ebb::detail {

using enum SpecialTokenRule;

ResponseDecoder::ResponseDecoder(const TextRewardOptions& reward, SpecialTokenRule rule,
                                 Tokenizer tokenizer, Tokens end_tokens, std::string name)
    : rule_(rule),
      tokenizer_(std::move(tokenizer)),
      special_tokens_(tokenizer_.special_tokens()),
      end_tokens_(std::move(end_tokens)),
      name_(std::move(name)),
      may_warn_(rule == kAuto && std::holds_alternative<ProgramOptions>(reward)) {
  if (const auto eos = tokenizer_.eos_id()) end_tokens_.push_back(*eos);
  if (const auto* server = std::get_if<ServerOptions>(&reward)) {
    may_warn_ = rule == kAuto && server->judge;
  }
  const auto* options = std::get_if<RuleOptions>(&reward);
  if (options == nullptr) return;
  may_warn_ = rule == kAuto && options->kind == RuleOptions::Kind::kRegistered;
  compares_with_label_ = options->kind == RuleOptions::Kind::kExact;
  if (options->kind != RuleOptions::Kind::kPattern) return;
  pattern_.emplace(options->pattern);
  pattern_text_ = options->pattern;
  std::erase(pattern_text_, '\\');
  may_warn_ = rule != kKeep;
}

std::string ResponseDecoder::decode(const Tokens& response, const Json& label) {
  const std::string spelled = compares_with_label_ ? rewards::json_line(label) : pattern_text_;
  std::string text = decode_keeping(response, rule_ == kSkip ? "" : spelled, rule_ == kKeep);
  if (!may_warn_) return text;
  const std::string whole = decode_keeping(response, spelled, /*all=*/true);
  if (whole != text && (!pattern_ || (pattern_->found_in(whole) && !pattern_->found_in(text)))) {
    may_warn_ = false;
    log::warning(name_, ": the response ", rewards::excerpt(whole), " has special tokens, which ",
                 pattern_ ? "the pattern needs but does not see" : "the reward does not get",
                 ". Set this reward's special_tokens to keep",
                 pattern_ ? "" : ", or to skip if that is meant");
  }
  return text;
}

std::string ResponseDecoder::decode_keeping(Tokens response, const std::string& spelled,
                                            bool all) const {
  std::erase_if(response, [&](TokenId id) {
    const auto special = special_tokens_.find(id);
    if (special == special_tokens_.end() || (all && !is_end(id))) return false;
    return spelled.find(special->second) == std::string::npos;
  });
  return tokenizer_.decode(response, /*skip_special_tokens=*/false);
}

bool ResponseDecoder::is_end(TokenId id) const {
  return std::ranges::find(end_tokens_, id) != end_tokens_.end();
}

}  // namespace ebb::detail
