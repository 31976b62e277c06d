#include "trainer/track/metrics_reader.h"

#include <cerrno>
#include <cstring>

#include "core/log.h"
#include "rewards/replies.h"

namespace ebb::detail {
namespace {

constexpr size_t kStepsAtOnce = 200;

std::optional<StepMetrics> parse_line(const std::string& text) {
  const std::optional<Json> line = rewards::parse_reply(text);
  if (!line || !line->contains("step") || !line->at("step").is_number_integer()) {
    return std::nullopt;
  }
  JsonMembers numbers;
  for (const auto& [name, value] : line->items()) {
    if (name != "step" && value.is_number()) numbers.emplace_back(name, value);
  }
  return StepMetrics{line->at("step").get<int64_t>(), make_json_object(std::move(numbers))};
}

}  // namespace

std::vector<StepMetrics> MetricsReader::next() {
  std::ifstream file = open_file(path_);
  file.seekg(last_offset_);
  std::vector<StepMetrics> steps;
  int64_t offset = last_offset_;
  std::string text;
  for (int64_t number = last_number_; steps.size() < kStepsAtOnce && std::getline(file, text);
       ++number, offset += std::ssize(text) + 1) {
    if (offset == last_offset_ && text == last_line_) continue;
    if (std::optional<StepMetrics> step = parse_line(text)) {
      steps.push_back(std::move(*step));
    } else if (file.eof()) {
      break;
    } else if (text.find_first_not_of(" \t\r") != std::string::npos) {
      log::warning(path_.string(), ":", number, " holds no step's metrics, so it is not tracked");
    }
    last_line_ = text;
    last_offset_ = offset;
    last_number_ = number;
  }
  require(!file.bad(), "cannot read ", path_.string(), ": ", std::strerror(errno));
  return steps;
}

}  // namespace ebb::detail
