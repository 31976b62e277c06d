#pragma once

#include <vector>

#include "core/json.h"

namespace ebb {

constexpr int64_t kMostSampleSteps = 50;
constexpr int64_t kMostSamplesPerStep = 16;

/// Reads a samples.jsonl of any length, or none, into {logged_steps, steps: [{step, logged,
/// samples}]}. It keeps the first samples of evenly spaced steps, among them the first and the
/// last, and the sources of a data mix share a step's places evenly. Long texts lose their middle.
Json read_samples(const fs::path& samples_file);

namespace detail {

struct SampleFile {
  fs::path path;
  int64_t last_step = INT64_MAX;
};

/// The same for files that continue each other, with at most `most_steps` steps. A file gives its
/// steps that come after those of the files before it.
Json read_joined_samples(const std::vector<SampleFile>& files, int64_t most_steps);

}  // namespace detail
}  // namespace ebb
