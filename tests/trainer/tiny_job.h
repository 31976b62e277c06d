#pragma once

#include <sstream>

#include "core/json.h"
#include "model/files/safetensors.h"
#include "roles/device_context.h"
#include "tests/support/devices.h"
#include "tests/support/ranks.h"
#include "trainer/train.h"

namespace ebb::testing {

using Overrides = std::vector<std::string>;

inline Overrides operator+(Overrides first, const Overrides& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// A run of a job in configs/tiny, on the CPU unless the overrides say otherwise.
class TinyRun {
 public:
  explicit TinyRun(const Overrides& overrides, int ranks = 1, const std::string& name = "ppo")
      : job(Job::read(
            source_dir() / "configs/tiny" / (name + ".yaml"),
            Overrides{"device=cpu", "output_dir=" + folder_.path().string()} + overrides)) {
    const at::Device device = open_device(job.device);
    on_ranks(ranks, [&](const Rank& rank) {
      train(job, DeviceContext{device, precision_dtype(job.train.precision, device), rank.world});
    });
  }

  /// A run in the folder of an earlier one.
  static std::unique_ptr<TinyRun> after(const TinyRun& earlier, const Overrides& overrides,
                                        int ranks = 1, const std::string& name = "ppo") {
    return std::make_unique<TinyRun>(
        overrides + Overrides{"output_dir=" + earlier.job.output_dir.string()}, ranks, name);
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

inline const std::string kWeights = "policy/model.safetensors";

inline Tensor all_tensors(const TensorMap& tensors) {
  std::vector<Tensor> parts;
  for (const auto& [name, tensor] : tensors) parts.push_back(tensor.flatten());
  return at::cat(parts);
}

inline Tensor exported_weights(const TinyRun& run) {
  return all_tensors(read_safetensors(run.job.output_dir / kWeights));
}

/// The same samples, gradient norms within 1e-3, and weights within 1% of how far they moved.
inline void expect_agreement(const TinyRun& run, const TinyRun& truth, const Tensor& start) {
  EXPECT_EQ(run.column<Json>("response_ids", "samples.jsonl"),
            truth.column<Json>("response_ids", "samples.jsonl"));
  const auto norms_agree = [&](const char* name) {
    return at::allclose(at::tensor(run.column(name)), at::tensor(truth.column(name)), 1e-3, 0);
  };
  EXPECT_TRUE(norms_agree("policy/grad_norm"));
  EXPECT_TRUE(!run.job.algorithm.has_critic() || norms_agree("critic/grad_norm"));
  EXPECT_TRUE(close(exported_weights(run) - start, exported_weights(truth) - start, 0.01));
}

}  // namespace ebb::testing
