#include "trainer/watch/samples.h"

#include <algorithm>
#include <map>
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

/// The samples that are shown are chosen from this many of a step's first lines.
constexpr int64_t kMostLinesPerStep = 128;

struct LoggedStep {
  int64_t step = 0;
  int64_t logged = 0;
  std::vector<StepLine> first_lines;
};

/// Leaves room for one more step, by keeping the first of every `stride` steps. Strides are powers
/// of two, so runs of different lengths keep steps in common.
void thin(std::vector<LoggedStep>& steps, int64_t& stride, int64_t most_steps) {
  const auto window = [&](const LoggedStep& logged) { return logged.step / stride; };
  for (;; stride *= 2) {
    steps.erase(std::ranges::unique(steps, {}, window).begin(), steps.end());
    if (std::ssize(steps) < most_steps) return;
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

Json shown_sample(Json& record) {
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
                                        {"source", kMostLabelBytes},
                                        {"error", kMostLabelBytes}}) {
    if (!record[key].is_null()) sample[key] = shortened(record[key], most_bytes);
  }
  return sample;
}

/// The sources take turns at the places, and the chosen samples keep their order.
Json shown_samples(const std::vector<StepLine>& lines) {
  std::vector<Json> records;
  std::map<std::string, int64_t> seen;
  std::vector<std::pair<int64_t, size_t>> turns;  // A record's place in its source, and its index.
  for (const StepLine& line : lines) {
    Json& record = records.emplace_back(parse_json(line.text, line.origin));
    turns.emplace_back(seen[record["source"].dump()]++, turns.size());
  }
  std::ranges::sort(turns);
  turns.resize(std::min<size_t>(turns.size(), kMostSamplesPerStep));
  std::ranges::sort(turns, {}, [](const auto& turn) { return turn.second; });
  Json samples = Json::array();
  for (const auto& [place, index] : turns) samples.push_back(shown_sample(records[index]));
  return samples;
}

}  // namespace

Json read_samples(const fs::path& samples_file) {
  return detail::read_joined_samples({{samples_file}}, kMostSampleSteps);
}

Json detail::read_joined_samples(const std::vector<SampleFile>& files, int64_t most_steps) {
  std::vector<LoggedStep> kept;
  int64_t stride = 1;
  int64_t logged_steps = 0;
  const auto keep = [&](const StepLine& line) {
    if (kept.empty() || kept.back().step != line.step) {
      thin(kept, stride, most_steps);
      kept.push_back({.step = line.step});
      ++logged_steps;
    }
    if (++kept.back().logged <= kMostLinesPerStep) kept.back().first_lines.push_back(line);
  };
  for (const SampleFile& file : files) {
    if (!fs::exists(file.path)) continue;
    const int64_t after = kept.empty() ? -1 : kept.back().step;
    for_each_step_line(file.path, [&](const StepLine& line) {
      if (line.step > after && line.step <= file.last_step) keep(line);
    });
  }

  Json steps = Json::array();
  for (const LoggedStep& logged : kept) {
    steps.push_back({{"step", logged.step},
                     {"logged", logged.logged},
                     {"samples", shown_samples(logged.first_lines)}});
  }
  return {{"logged_steps", logged_steps}, {"steps", std::move(steps)}};
}

}  // namespace ebb
