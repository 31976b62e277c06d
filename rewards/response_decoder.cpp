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

std::string ResponseDecoder::decode(const Tokens& response, const Json& label) const {
  return tokenizer_.decode(read_tokens(response, label), /*skip_special_tokens=*/false);
}

void ResponseDecoder::check(const Tokens& response, const Json& label) {
  if (!may_warn_) return;
  const Tokens all = kept_tokens(response, label, /*spelled=*/true, /*all=*/true);
  if (all == read_tokens(response, label)) return;
  const std::string text = decode(response, label);
  const std::string whole = tokenizer_.decode(all, /*skip_special_tokens=*/false);
  if (whole != text && (!pattern_ || (pattern_->found_in(whole) && !pattern_->found_in(text)))) {
    may_warn_ = false;
    log::warning(name_, ": the response ", rewards::excerpt(whole), " has special tokens, which ",
                 pattern_ ? "the pattern needs but does not see" : "the reward does not get",
                 ". Set this reward's special_tokens to keep",
                 pattern_ ? "" : ", or to skip if that is meant");
  }
}

Tokens ResponseDecoder::read_tokens(const Tokens& response, const Json& label) const {
  return kept_tokens(response, label, /*spelled=*/rule_ != kSkip, /*all=*/rule_ == kKeep);
}

Tokens ResponseDecoder::kept_tokens(Tokens response, const Json& label, bool spelled,
                                    bool all) const {
  const std::string text = compares_with_label_ ? rewards::json_line(label) : pattern_text_;
  std::erase_if(response, [&](TokenId id) {
    const auto special = special_tokens_.find(id);
    if (special == special_tokens_.end() || (all && !is_end(id))) return false;
    return !spelled || text.find(special->second) == std::string::npos;
  });
  return response;
}

bool ResponseDecoder::is_end(TokenId id) const {
  return std::ranges::find(end_tokens_, id) != end_tokens_.end();
}

}  // namespace ebb::detail
