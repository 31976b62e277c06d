#include "core/timeline.h"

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
  const auto [track, is_new] = track_ids_.emplace(span.track, track_ids_.size() + 1);
  if (is_new) {
    file_ << ",\n"
          << Json{{"ph", "M"},
                  {"name", "thread_name"},
                  {"pid", 0},
                  {"tid", track->second},
                  {"args", {{"name", span.track}}}};
  }
  const double seconds = span.end.seconds_since(span.begin);
  Json event{{"ph", "X"},
             {"name", span.name},
             {"cat", span.track},
             {"pid", 0},
             {"tid", track->second},
             {"ts", 1e6 * span.begin.seconds_since(origin_)},
             {"dur", 1e6 * seconds}};
  if (span.bytes > 0) {
    event["args"] = {{"bytes", span.bytes},
                     {"GB/s", static_cast<double>(span.bytes) / seconds / 1e9}};
  }
  file_ << ",\n" << event;
}

}  // namespace ebb
