#include "trainer/watch/samples.h"

#include <algorithm>
#include <vector>

#include "core/error.h"
#include "trainer/watch/step_lines.h"

namespace ebb {
namespace {

constexpr size_t kMostPromptBytes = 1500;
constexpr size_t kMostResponseBytes = 3000;
constexpr size_t kMostLabelBytes = 300;
constexpr size_t kMostMessages = 24;
constexpr size_t kMostEpisodeBytes = 2 * kMostResponseBytes;

struct LoggedStep {
  int64_t step = 0;
  int64_t logged = 0;
  std::vector<StepLine> first_lines;
};

/// Leaves room for one more step, by keeping the first of every `stride` steps. Strides are powers
/// of two, so runs of different lengths keep steps in common.
void thin(std::vector<LoggedStep>& steps, int64_t& stride) {
  const auto window = [&](const LoggedStep& logged) { return logged.step / stride; };
  for (;; stride *= 2) {
    steps.erase(std::ranges::unique(steps, {}, window).begin(), steps.end());
    if (std::ssize(steps) < kMostSampleSteps) return;
  }
}

/// Keeps both ends, since an answer tends to come last.
std::string shortened(const Json& value, size_t most_bytes) {
  std::string text = value.is_string() ? value.get<std::string>() : value.dump();
  if (text.size() <= most_bytes) return text;
  const auto character_start = [&](size_t at) {
    while ((text[at] & 0xC0) == 0x80) --at;
    return at;
  };
  const size_t begin = character_start(most_bytes / 2);
  const size_t cut = character_start(text.size() - most_bytes / 2) - begin;
  return text.replace(begin, cut, concat("\n[… ", cut, " bytes left out …]\n"));
}

/// A message's text, followed by a line for each tool call.
std::string message_text(Json& message) {
  const auto text_of = [](const Json& value) {
    return value.is_string() ? value.get<std::string>() : value.is_null() ? "" : value.dump();
  };
  std::string text = text_of(message["content"]);
  for (Json& call : message["tool_calls"]) {
    Json& function = call["function"];
    text += concat(text.empty() ? "" : "\n", "→ ", text_of(function["name"]), "(",
                   text_of(function["arguments"]), ")");
  }
  return text;
}

/// The messages after the prompt. Of a long episode, only the first and the last are kept.
Json shown_turns(Json& messages, size_t first) {
  const size_t count = messages.size() - std::min(first, messages.size());
  const size_t left_out = count - std::min(count, kMostMessages);
  Json turns = Json::array();
  for (size_t i = first; i < messages.size(); ++i) {
    if (left_out > 0 && turns.size() == kMostMessages / 2) {
      turns.push_back({{"role", ""}, {"text", concat("[… ", left_out, " messages left out …]")}});
      i += left_out;
    }
    turns.push_back(
        {{"role", shortened(messages[i]["role"], kMostLabelBytes)},
         {"text", shortened(message_text(messages[i]), kMostEpisodeBytes / (count - left_out))}});
  }
  return turns;
}

Json shown_sample(const StepLine& line) {
  Json record = parse_json(line.text, line.origin);
  Json sample = {{"reward", record["reward"]}, {"rewards", record["rewards"]}};
  if (record["finish_reason"] == "length") sample["truncated"] = true;
  if (record["messages"].is_array()) {
    sample["turns"] = shown_turns(record["messages"], record.value("prompt_messages", size_t{0}));
    sample["finish"] = record["finish_reason"];
    record.erase("response");
  }
  for (const auto& [key, most_bytes] : {std::pair{"prompt", kMostPromptBytes},
                                        {"response", kMostResponseBytes},
                                        {"label", kMostLabelBytes},
                                        {"error", kMostLabelBytes}}) {
    if (!record[key].is_null()) sample[key] = shortened(record[key], most_bytes);
  }
  return sample;
}

}  // namespace

Json read_samples(const fs::path& samples_file) {
  std::vector<LoggedStep> kept;
  int64_t stride = 1;
  int64_t logged_steps = 0;
  const auto keep = [&](const StepLine& line) {
    if (kept.empty() || kept.back().step != line.step) {
      thin(kept, stride);
      kept.push_back({.step = line.step});
      ++logged_steps;
    }
    if (++kept.back().logged <= kMostSamplesPerStep) kept.back().first_lines.push_back(line);
  };
  if (fs::exists(samples_file)) for_each_step_line(samples_file, keep);

  Json steps = Json::array();
  for (const LoggedStep& logged : kept) {
    Json samples = Json::array();
    for (const StepLine& line : logged.first_lines) samples.push_back(shown_sample(line));
    steps.push_back(
        {{"step", logged.step}, {"logged", logged.logged}, {"samples", std::move(samples)}});
  }
  return {{"logged_steps", logged_steps}, {"steps", std::move(steps)}};
}

}  // namespace ebb
