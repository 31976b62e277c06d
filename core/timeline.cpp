#include "core/timeline.h"

#include <cmath>

#include "core/error.h"
#include "core/json.h"

namespace ebb {

Timeline::Timeline(const fs::path& file, c10::Device device)
    : path_(file), file_(file), origin_(Stream::current(device).record()) {
  origin_.wait();
  file_ << "[\n"
        << Json{{"ph", "M"}, {"name", "process_name"}, {"pid", 0}, {"args", {{"name", "ebb"}}}};
}

void Timeline::add(const std::string& track, const std::string& name, const Event& begin,
                   const Event& end, int64_t bytes) {
  spans_.push_back({track, name, begin, end, bytes});
}

void Timeline::flush() {
  for (; !spans_.empty() && spans_.front().end.done(); spans_.pop_front()) write(spans_.front());
  require(file_.flush().good(), "cannot write ", path_.string());
}

void Timeline::close() {
  for (const Span& span : spans_) span.end.wait();
  flush();
  file_ << "\n]\n";
  flush();
}

void Timeline::write(const Span& span) {
  const auto [entry, is_new] = tracks_.emplace(span.track, Track{tracks_.size() + 1});
  Track& track = entry->second;
  if (is_new) {
    file_ << ",\n"
          << Json{{"ph", "M"},
                  {"name", "thread_name"},
                  {"pid", 0},
                  {"tid", track.id},
                  {"args", {{"name", span.track}}}};
  }
  // Perfetto drops a span that overlaps the one before, if only by a rounding error.
  const auto time_of = [&](const Event& event) {
    return std::max<int64_t>(track.end, std::llround(1e6 * event.seconds_since(origin_)));
  };
  const int64_t begin = time_of(span.begin);
  track.end = std::max(begin, time_of(span.end));
  if (track.end == begin && span.bytes == 0) return;
  Json event{{"ph", "X"},       {"name", span.name}, {"cat", span.track},       {"pid", 0},
             {"tid", track.id}, {"ts", begin},       {"dur", track.end - begin}};
  if (span.bytes > 0) {
    event["args"] = {
        {"bytes", span.bytes},
        {"GB/s", static_cast<double>(span.bytes) / span.end.seconds_since(span.begin) / 1e9}};
  }
  file_ << ",\n" << event;
}

}  // namespace ebb
