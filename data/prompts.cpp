#include "data/prompts.h"

#include <algorithm>
#include <sstream>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "data/text_encoder.h"

namespace ebb {
namespace {

Tokens encode_record(const Json& record, const std::string& key, TextEncoder& encoder) {
  if (!record.contains(key)) {
    std::vector<std::string> fields;
    for (const auto& field : record.items()) fields.push_back(field.key());
    throw InputError("there is no field '", key,
                     "'; set data.prompt_key to one of: ", join(fields));
  }
  Tokens ids = with_context("'" + key + "'", [&] { return encoder.encode(record[key]).ids; });
  require_input(!ids.empty(), "the prompt is empty");
  return ids;
}

}  // namespace

std::vector<Tokens> read_prompts(const fs::path& file, const PromptRule& rule,
                                 TextEncoder& encoder) {
  std::istringstream lines(read_text_file(file));
  std::vector<Tokens> prompts;
  int64_t records = 0;
  int64_t overlong = 0;
  std::string first_overlong;
  for_each_json_line(lines, file, [&](const Json& record, const std::string& origin) {
    Tokens ids = with_context(origin, [&] { return encode_record(record, rule.key, encoder); });
    ++records;
    if (std::ssize(ids) > rule.max_tokens) {
      if (overlong++ == 0) {
        first_overlong = concat(origin, ": the prompt has ", ids.size(), " tokens");
      }
      if (rule.overlong != Overlong::kCut) return;
      ids.erase(ids.begin(), ids.end() - rule.max_tokens);
    }
    prompts.push_back(std::move(ids));
  });
  require_input(records > 0, file.string(), " has no prompts");
  if (overlong == 0) return prompts;
  const std::string count = concat(overlong, " of ", records, " prompts are over the limit of ",
                                   rule.max_tokens, " tokens");
  require_input(rule.overlong != Overlong::kRefuse, first_overlong, "; ", count,
                ". Set data.overlong to drop or cut");
  require_input(!prompts.empty(), file.string(), ": ", count, ", so none is left");
  log::warning(file.string(), ": ", count, ", and were ",
               rule.overlong == Overlong::kCut ? "cut" : "dropped");
  return prompts;
}

std::vector<Tokens> random_prompts(int64_t count, int64_t tokens, int64_t vocab_size,
                                   RandomKey key) {
  std::vector<Tokens> prompts(count);
  for (int64_t prompt = 0; prompt < count; ++prompt) {
    for (int64_t i = 0; i < tokens; ++i) {
      prompts[prompt].push_back(static_cast<TokenId>(key.at(prompt).at(i).below(vocab_size)));
    }
  }
  return prompts;
}

const Tokens& PromptStream::at(int64_t position) {
  if (!shuffle_) return prompts_[position % size()];
  if (const int64_t pass = position / size(); pass != ordered_pass_) {
    order_ = permutation(size(), shuffle_->at(pass));
    ordered_pass_ = pass;
  }
  return prompts_[order_[position % size()]];
}

int64_t PromptStream::shortest() const {
  return std::ssize(*std::ranges::min_element(prompts_, {}, &Tokens::size));
}

int64_t PromptStream::longest() const {
  return std::ssize(*std::ranges::max_element(prompts_, {}, &Tokens::size));
}

}  // namespace ebb
