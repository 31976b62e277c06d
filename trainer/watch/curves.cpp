#include "trainer/watch/curves.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <map>
#include <vector>

#include "trainer/watch/step_lines.h"

namespace ebb {
namespace {

/// Six digits are more than the page shows, and a third of the text.
double rounded(double value) {
  std::array<char, 32> digits{};
  const char* end =
      std::to_chars(digits.begin(), digits.end(), value, std::chars_format::general, 6).ptr;
  std::from_chars(digits.data(), end, value);
  return value;
}

/// Consecutive values of one metric. NaN stands for null, and is written as null.
struct Span {
  int64_t first_step = 0;
  int64_t last_step = 0;
  int64_t count = 0;
  int64_t nulls = 0;
  double total = 0;
  double least = NAN;
  double most = NAN;

  static Span of(int64_t step, double value) {
    const bool null = std::isnan(value);
    return {step, step, 1, null ? 1 : 0, null ? 0 : value, value, value};
  }

  void extend(const Span& later) {
    last_step = later.last_step;
    count += later.count;
    nulls += later.nulls;
    total += later.total;
    least = std::fmin(least, later.least);
    most = std::fmax(most, later.most);
  }

  Json point() const {
    const double mean = count == nulls ? NAN : rounded(total / static_cast<double>(count - nulls));
    if (count == 1) return {last_step, mean};
    return {last_step, mean, first_step, rounded(least), rounded(most), nulls};
  }
};

class Curve {
 public:
  void add(int64_t step, double value) {
    if (spans_.empty()) first_ = value;
    last_ = value;
    if (value < lowest_.value || std::isnan(lowest_.value)) lowest_ = {step, value};
    if (value > highest_.value || std::isnan(highest_.value)) highest_ = {step, value};
    if (std::ssize(spans_) == kMostCurvePoints && spans_.back().count == span_length_) halve();
    if (spans_.empty() || spans_.back().count == span_length_) {
      spans_.push_back(Span::of(step, value));
    } else {
      spans_.back().extend(Span::of(step, value));
    }
  }

  Json json() const {
    Span whole;
    Json points = Json::array();
    for (const Span& span : spans_) {
      whole.extend(span);
      points.push_back(span.point());
    }
    return {{"first", first_},
            {"last", last_},
            {"total", whole.total},
            {"count", whole.count},
            {"nulls", whole.nulls},
            {"lowest", {lowest_.step, lowest_.value}},
            {"highest", {highest_.step, highest_.value}},
            {"points", std::move(points)}};
  }

 private:
  struct Extreme {
    int64_t step = 0;
    double value = NAN;
  };

  void halve() {
    static_assert(kMostCurvePoints % 2 == 0);
    for (size_t pair = 0; pair < spans_.size() / 2; ++pair) {
      spans_[pair] = spans_[2 * pair];
      spans_[pair].extend(spans_[2 * pair + 1]);
    }
    spans_.resize(spans_.size() / 2);
    span_length_ *= 2;
  }

  std::vector<Span> spans_;
  int64_t span_length_ = 1;
  double first_ = NAN;
  double last_ = NAN;
  Extreme lowest_;
  Extreme highest_;
};

}  // namespace

Json read_curves(const fs::path& metrics_file, int64_t up_to) {
  std::vector<std::string> names;  // As the run orders them, which for phases is as they happen.
  std::map<std::string, Curve> curves;
  int64_t steps = 0;
  int64_t last_step = 0;
  for_each_step_line(metrics_file, [&](const StepLine& line) {
    if (line.step > up_to) return;
    const Json metrics = parse_json(line.text, line.origin);
    for (const auto& [name, value] : metrics.items()) {
      if (name == "step" || !(value.is_number() || value.is_null())) continue;
      const auto [entry, is_new] = curves.try_emplace(name);
      if (is_new) names.push_back(name);
      entry->second.add(line.step, value.is_null() ? NAN : value.get<double>());
    }
    if (line.step > 0) ++steps;
    last_step = line.step;
  });
  Json by_name = Json::object();
  for (const std::string& name : names) by_name[name] = curves.at(name).json();
  return {{"steps", steps}, {"last_step", last_step}, {"curves", std::move(by_name)}};
}

}  // namespace ebb
