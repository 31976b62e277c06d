#pragma once

#include "algorithms/stages.h"

namespace ebb::detail {

/// The softmax spans all of the head's rows, as in `transformers`, since nothing is sampled.
inline SoftmaxRule full_softmax(const Role& role) { return {role.model().config().vocab_size}; }

/// An algorithm that makes one update of the policy in each step, on fixed examples.
class Supervised : public TrainingAlgorithm {
 public:
  explicit Supervised(ExampleKind kind) : kind_(kind) {}

  ExampleKind examples() const final { return kind_; }
  Stages stages(const StageContext& context, int64_t step) final;
  Stages validation_stages(const StageContext& context) final;

 protected:
  virtual TrajectoryBatch batch_of(const Role& policy, const Examples& examples,
                                   const Indices& chosen) const = 0;

  /// The stages that compute the columns which the objective reads.
  virtual Stages column_stages(const StageContext& /*context*/) { return {}; }

  virtual Objective objective(const Role& policy, const TrajectoryBatch& batch) const = 0;

 private:
  ExampleKind kind_;
};

}  // namespace ebb::detail
