#pragma once

#include "plan/workload.h"
#include "roles/roles.h"

namespace ebb::detail {

/// What a device sustains, in FLOPs or bytes a second.
struct DeviceRates {
  /// Every GPU counts as an H100, so that all ranks and all machines make the same plan. The CPU's
  /// rates are only of the right order.
  static DeviceRates of(at::Device device, at::ScalarType dtype);

  double flops;
  double memory;
  double pcie;         ///< In one direction alone.
  double pcie_duplex;  ///< In each direction, with both in use.
  double disk;
  double layer_seconds;  ///< The latency of one layer in a decode step.
};

/// Estimates the seconds that one rank computes for, if it never waits for memory. The factors are
/// fitted to the workloads of docs/benchmarks.md.
class ComputeTime {
 public:
  /// The roles must outlive this.
  ComputeTime(Roles& roles, const Workload& workload);

  /// A pass over a step's batch. In training, that is without recomputation and in the largest
  /// microbatches.
  double forward_seconds(const Role& role) const;
  double training_seconds(const Role& role) const;

  double rollout_seconds(const RunSizes& sizes) const;

  /// The sequences of full length that one rank decodes at once.
  int64_t decoding_sequences(const RunSizes& sizes) const;

  /// The tokens of a step's batch that pass through one rank.
  double own_tokens() const;

  const DeviceRates& rates() const { return rates_; }

 private:
  struct Parts {
    double attention = 0;
    double others = 0;
  };

  Parts parts_of(const Role& role, const PassShape& pass) const;
  double samples_to_decode() const;
  double cached_tokens(double position) const;
  double decode_step_seconds(double rows, double position) const;

  const Role& policy_;
  Workload workload_;
  DeviceRates rates_;
  PassShape batch_;
  PassShape prompts_;
};

}  // namespace ebb::detail
