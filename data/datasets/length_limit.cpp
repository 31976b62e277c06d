#include "data/datasets/length_limit.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"

namespace ebb::datasets {
namespace {

void keep_start(Tokens& tokens, int64_t count) {
  tokens.resize(std::min(std::ssize(tokens), count));
  tokens.shrink_to_fit();
}

}  // namespace

int64_t length(const Prompt& prompt) { return std::ssize(prompt.tokens); }

int64_t length(const Demonstration& demonstration) { return std::ssize(demonstration.tokens); }

int64_t length(const Preference& preference) {
  return std::ssize(preference.prompt) +
         std::max(std::ssize(preference.chosen), std::ssize(preference.rejected));
}

bool cut(Prompt& prompt, int64_t max_tokens) {
  prompt.tokens = Tokens(prompt.tokens.end() - max_tokens, prompt.tokens.end());
  return max_tokens > 0;
}

bool cut(Demonstration& demonstration, int64_t max_tokens) {
  std::vector<Range>& trained = demonstration.trained;
  std::erase_if(trained, [&](Range span) { return span.begin >= max_tokens; });
  if (trained.empty()) return false;
  trained.back().end = std::min(trained.back().end, max_tokens);
  keep_start(demonstration.tokens, trained.back().end);
  return true;
}

bool cut(Preference& preference, int64_t max_tokens) {
  const int64_t room = max_tokens - std::ssize(preference.prompt);
  if (room < 1) return false;
  keep_start(preference.chosen, room);
  keep_start(preference.rejected, room);
  return true;
}

bool LengthLimit::fits(int64_t tokens, const std::string& origin) {
  ++seen_;
  if (tokens <= rule_.max_tokens) return true;
  if (overlong_++ == 0) {
    first_overlong_ = concat(origin, ": the ", noun_, " has ", tokens, " tokens");
  }
  return false;
}

void LengthLimit::report() const {
  if (overlong_ == 0) return;
  const std::string files = join({rule_.files.begin(), rule_.files.end()});
  const std::string count = concat(overlong_, " of ", seen_, " ", noun_, "s are over the limit of ",
                                   rule_.max_tokens, " tokens");
  require_input(rule_.overlong != Overlong::kRefuse, first_overlong_, "; ", count,
                ". Set data.overlong to drop or cut");
  std::string outcome = rule_.overlong == Overlong::kCut ? "cut" : "dropped";
  if (rule_.overlong == Overlong::kCut && dropped_ > 0) {
    outcome += concat("; ", dropped_, " of them kept no token to train on, and were dropped");
  }
  require_input(dropped_ < seen_, files, ": ", count, ", so none is left");
  rule_.report(log::Level::kWarning, concat(files, ": ", count, ", and were ", outcome));
}

}  // namespace ebb::datasets
