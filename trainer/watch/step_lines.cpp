#include "trainer/watch/step_lines.h"

#include <cerrno>
#include <charconv>
#include <cstring>

#include "core/error.h"
#include "core/json.h"

namespace ebb {
namespace {

int64_t step_of(const StepLine& line) {
  // A run starts its lines like this, which saves parsing gigabytes.
  constexpr std::string_view kStart = R"({"step":)";
  if (line.text.starts_with(kStart)) {
    int64_t step = 0;
    const auto [stop, error] = std::from_chars(line.text.data() + kStart.size(),
                                               line.text.data() + line.text.size(), step);
    if (error == std::errc() && *stop == ',') return step;
  }
  const Json record = parse_json(line.text, line.origin);
  require_input(record.contains("step") && record["step"].is_number_integer(), line.origin,
                ": expected an object with a whole number as its \"step\"");
  return record["step"];
}

}  // namespace

std::optional<int64_t> detail::step_of_line(const std::string& text) {
  try {
    return step_of({.text = text});
  } catch (const InputError&) {
    return std::nullopt;
  }
}

void for_each_step_line(const fs::path& path, const std::function<void(const StepLine&)>& visit) {
  std::ifstream file = open_file(path);
  StepLine line;
  for (int64_t number = 1; std::getline(file, line.text); ++number) {
    if (file.eof() && !Json::accept(line.text)) break;
    if (line.text.find_first_not_of(" \t\r") == std::string::npos) continue;
    line.origin = path.string() + ":" + std::to_string(number);
    const int64_t step = step_of(line);
    require_input(step >= line.step, line.origin, ": step ", step, " comes after step ", line.step);
    line.step = step;
    visit(line);
  }
  if (!file.eof()) throw InputError("cannot read ", path.string(), ": ", std::strerror(errno));
}

}  // namespace ebb
