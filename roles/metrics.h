#pragma once

#include <map>
#include <string>

#include "core/json.h"

namespace ebb {

/// One step's figures: a flat line of `metrics.jsonl`.
class Metrics {
 public:
  void set(const std::string& name, double value) { values_[name] = value; }
  void set(const std::string& name, int64_t value) { values_[name] = value; }

  /// Reports the mean of the values given under `name`.
  void average(const std::string& name, double value);

  const Json& values() const { return values_; }

  /// A value that is not finite is written as null.
  std::string json_line() const { return values_.dump() + "\n"; }

  /// "step 3/60  reward 0.512  kl 0.84  length 412  cut 3%  entropy 0.91  grad 0.42  1520
  /// tokens/s  2.31 s/step  2m12s left". Without RL it has the loss and any accuracy in place of
  /// the rollout's figures.
  std::string progress_line(int64_t total_steps, double seconds_left, bool of_rl,
                            bool measures_kl = true) const;

  /// The validation's metrics, without the prefix "val/".
  Json validation() const;
  std::string validation_line() const;

 private:
  Json values_ = Json::object();
  std::map<std::string, std::pair<double, int>> totals_;
};

}  // namespace ebb
