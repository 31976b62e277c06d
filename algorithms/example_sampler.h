#pragma once

#include "data/datasets/example_set.h"
#include "data/order.h"

namespace ebb {

/// Hands a job's examples to its algorithm, in an order that depends only on the seed.
class ExampleSampler {
 public:
  ExampleSampler(const Examples& train, const Examples& validation, ExampleOrder order)
      : train_(train), validation_(validation), order_(std::move(order)) {}

  const Examples& train() const { return train_; }
  const Examples& validation() const { return validation_; }

  /// The next training prompts. A step may call this any number of times.
  std::vector<const Prompt*> next_prompts(int64_t count) {
    std::vector<const Prompt*> prompts(count);
    for (const Prompt*& prompt : prompts) prompt = &train_.prompts[order_.at(prompts_taken_++)];
    return prompts;
  }

  /// The indices into `train()` for `step`, if every step takes `count` examples.
  std::vector<int64_t> indices_for(int64_t step, int64_t count) {
    std::vector<int64_t> indices(count);
    for (int64_t i = 0; i < count; ++i) indices[i] = order_.at((step - 1) * count + i);
    return indices;
  }

  /// How many prompts `next_prompts` has returned. A checkpoint holds it.
  int64_t& prompts_taken() { return prompts_taken_; }
  int64_t prompts_taken() const { return prompts_taken_; }

 private:
  const Examples& train_;
  const Examples& validation_;
  ExampleOrder order_;
  int64_t prompts_taken_ = 0;
};

}  // namespace ebb
