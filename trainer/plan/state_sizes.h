#pragma once

#include "memory/planner.h"
#include "model/model.h"
#include "trainer/plan/machine.h"

namespace ebb {

/// Works out one rank's share of each role's state, from models that have no storage.
class StateSizes {
 public:
  StateSizes(const Job& job, const Machine& machine) : job_(job), machine_(machine) {}

  void add_frozen(const std::string& role, const Model& model, const ModelJob& settings);
  void add_trained(const std::string& role, Model& model, const ModelJob& settings);

  const std::vector<StateSize>& states() const { return states_; }

  /// A hundred pieces to a step keep the link busy, and fit the device's queue at once.
  int64_t window_piece_elements() const;

  /// What a region of this size takes.
  int64_t paged(int64_t bytes) const;

 private:
  void add(const Need& what, std::vector<StateSize::Bucket> buckets, const ModelJob& settings);
  StateSize::Bucket weights_of(const Model& model, int sharing_ranks) const;

  const Job& job_;
  const Machine& machine_;
  std::vector<StateSize> states_;
  int64_t largest_bucket_ = 1;
  int64_t largest_optimizer_ = 1;
};

}  // namespace ebb
