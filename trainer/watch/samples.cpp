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

Json shown_sample(const StepLine& line) {
  Json record = parse_json(line.text, line.origin);
  Json sample = {{"reward", record["reward"]}, {"rewards", record["rewards"]}};
  if (record["finish_reason"] == "length") sample["truncated"] = true;
  for (const auto& [key, most_bytes] : {std::pair{"prompt", kMostPromptBytes},
                                        {"response", kMostResponseBytes},
                                        {"label", kMostLabelBytes}}) {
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
