#pragma once

#include <deque>
#include <fstream>
#include <map>
#include <string>

#include "core/files.h"
#include "core/stream.h"

namespace ebb {

/// Spans of device time, written in the trace format that Perfetto opens.
class Timeline {
 public:
  Timeline(const fs::path& file, c10::Device device);

  /// Waits for the remaining spans, and ends the file.
  void close();

  /// Spans of one track must not overlap. With `bytes`, a span also shows its bandwidth.
  void add(const std::string& track, const std::string& name, const Event& begin, const Event& end,
           int64_t bytes = 0);

  /// Writes the spans that have ended. It does not wait.
  void flush();

 private:
  struct Span {
    std::string track, name;
    Event begin, end;
    int64_t bytes;
  };

  struct Track {
    size_t id;
    int64_t end = 0;  ///< The end of its last span, in microseconds.
  };

  void write(const Span& span);

  fs::path path_;
  std::ofstream file_;
  Event origin_;
  std::deque<Span> spans_;
  std::map<std::string, Track> tracks_;
};

}  // namespace ebb
