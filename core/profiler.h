#pragma once

#include <c10/core/Device.h>

#include <string>
#include <vector>

namespace ebb {

/// Where the time goes: by kernel on a GPU, and by outermost LibTorch operation on the CPU. It
/// synchronises the device, so the work that it watches runs slower than usual.
class Profiler {
 public:
  explicit Profiler(c10::Device device) : device_(device) {}

  void start() const;

  /// Adds what ran since `start` to the section `label`.
  void stop(const std::string& label);

  /// Each section's costliest entries, as text.
  std::string table() const;

 private:
  struct Entry {
    std::string name;
    double milliseconds = 0;
    int64_t calls = 0;
  };
  struct Section {
    std::string name;
    std::vector<Entry> entries;
  };

  c10::Device device_;
  std::vector<Section> sections_;
};

}  // namespace ebb
