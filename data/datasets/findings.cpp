#include "data/datasets/findings.h"

#include "core/error.h"
#include "core/text.h"

namespace ebb::detail {
namespace {

/// A problem may name a column or a role, of which a file can have any number.
constexpr size_t kMaxKinds = 50;
constexpr size_t kMaxExampleBytes = 200;

std::string shortened(std::string_view text) {
  if (text.size() <= kMaxExampleBytes) return std::string(text);
  text = text.substr(0, kMaxExampleBytes);
  return std::string(text.substr(0, find_invalid_utf8(text))) + "...";
}

}  // namespace

void Findings::start_record(const std::string& origin) {
  origin_ = origin;
  ++records_;
}

Findings::Kind* Findings::find_or_add(const Kind& kind) {
  for (Kind& known : kinds_) {
    if (known.problem == kind.problem && known.remedy == kind.remedy) return &known;
  }
  if (kinds_.size() == kMaxKinds) {
    has_more_kinds_ = true;
    return nullptr;
  }
  return &kinds_.emplace_back(Kind{kind.problem, kind.remedy, kind.example});
}

void Findings::note(const std::string& problem, const std::string& example,
                    const std::string& remedy) {
  Kind* kind = find_or_add(
      {problem, remedy, example.empty() ? origin_ : origin_ + ": " + shortened(example)});
  if (kind == nullptr || (kind->records > 0 && kind->last_record == records_)) return;
  kind->last_record = records_;
  ++kind->records;
}

void Findings::append(const Findings& later) {
  for (const Kind& kind : later.kinds_) {
    if (Kind* known = find_or_add(kind)) known->records += kind.records;
  }
  records_ += later.records_;
  has_more_kinds_ |= later.has_more_kinds_;
}

std::vector<std::string> Findings::warnings() const {
  std::vector<std::string> lines;
  lines.reserve(kinds_.size() + 1);
  for (const Kind& kind : kinds_) {
    lines.push_back(concat(kind.records, " of ", records_, " records: ", kind.problem, ", as in ",
                           kind.example, kind.remedy.empty() ? "" : ". ", kind.remedy));
  }
  if (has_more_kinds_) {
    lines.push_back(concat("the data has more kinds of problem than these ", kMaxKinds));
  }
  return lines;
}

std::vector<std::string> Findings::problems() const {
  std::vector<std::string> all;
  all.reserve(kinds_.size());
  for (const Kind& kind : kinds_) all.push_back(kind.problem);
  return all;
}

}  // namespace ebb::detail
