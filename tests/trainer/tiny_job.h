#pragma once

#include <sstream>

#include "core/json.h"
#include "tests/support/devices.h"
#include "tests/support/ranks.h"
#include "trainer/site.h"
#include "trainer/train.h"

namespace ebb::testing {

using Overrides = std::vector<std::string>;

inline Overrides operator+(Overrides first, const Overrides& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// A run of configs/tiny/ppo.yaml, on the CPU unless the overrides say otherwise.
class TinyRun {
 public:
  explicit TinyRun(const Overrides& overrides, int ranks = 1)
      : job(Job::read(
            source_dir() / "configs/tiny/ppo.yaml",
            Overrides{"device=cpu", "output_dir=" + folder_.path().string()} + overrides)) {
    const at::Device device = open_device(job.device);
    on_ranks(ranks, [&](const Rank& rank) {
      train(job, Site{device, precision_dtype(job.train.precision, device), rank.world});
    });
  }

  std::string file(const std::string& name) const { return read_file(job.output_dir / name); }

  /// One field of every line.
  template <typename T = double>
  std::vector<T> column(const std::string& field, const std::string& name = "metrics.jsonl") const {
    std::istringstream lines(file(name));
    std::vector<T> values;
    for_each_json_line(lines, name, [&](const Json& line, const std::string&) {
      values.push_back(line.at(field));
    });
    return values;
  }

 private:
  TempDir folder_;

 public:
  const Job job;
};

}  // namespace ebb::testing
