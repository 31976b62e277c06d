#pragma once

#include "algorithms/stages.h"

namespace ebb::detail {

/// The softmax spans all of the head's rows, as in `transformers`, since nothing is sampled.
inline SoftmaxRule full_softmax(const Role& role) { return {role.model().config().vocab_size}; }

/// Splits the mean of a loss by the sources of a mix, as further measures of an Objective.
class LossBySource {
 public:
  /// Whether the loss has a value for each token, or for each example.
  enum class Unit { kToken, kExample };

  LossBySource() = default;

  /// Each of the `chosen` examples is one group of the batch.
  LossBySource(const Examples& examples, const Indices& chosen, const TrajectoryBatch& batch,
               Unit unit);

  void report_counts(const std::string& prefix, Metrics& metrics) const;

  /// The measures' `names`, followed by that of each source's loss.
  std::vector<std::string> after(std::vector<std::string> names) const;

  /// The factor of each unit's loss in each source's measure: [sources, units of the microbatch].
  Tensor factors(const Microbatch& microbatch) const;

  /// The values of the `measures`, followed by those of the sources. `rows` are the units of
  /// `losses`.
  static std::vector<Tensor> after(std::vector<Tensor> measures, const Tensor& losses,
                                   const Tensor& factors, Range rows);

 private:
  Unit unit_ = Unit::kToken;
  int64_t group_size_ = 1;
  std::map<std::string, int64_t> counts_;
  std::vector<Tensor> columns_;  // In the order of `counts_`.
};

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

  const LossBySource& by_source() const { return by_source_; }

 private:
  Stage load_stage(const Role& policy, const Examples& examples, std::function<Indices()> choose,
                   const std::string& prefix);

  ExampleKind kind_;
  LossBySource by_source_;  // That of the current batch.
};

}  // namespace ebb::detail
