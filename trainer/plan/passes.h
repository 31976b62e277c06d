#pragma once

#include "trainer/job_inputs.h"
#include "trainer/plan/activations.h"
#include "trainer/plan/state_sizes.h"

namespace ebb {

struct PassChoice : WorkspaceChoice {
  int64_t tokens;
  Recompute recompute;
};

/// The ways in which a job's passes could run, worked out on models that have no storage.
class Passes {
 public:
  /// Also enters each model in `states`.
  Passes(const Job& job, const JobInputs& inputs, const Machine& machine, StateSizes& states);

  /// Those that no other beats in both memory and speed, the smallest first.
  std::vector<PassChoice> choices() const;

  /// The largest microbatch without gradients that takes no more memory than `training` does.
  int64_t scoring_tokens(const PassChoice& training) const;

 private:
  struct Entry {
    std::unique_ptr<Model> model;
    bool trained;
  };

  template <typename Head>
  Model& add(const ModelSource& source, bool trained);

  std::vector<int64_t> token_choices() const;
  int64_t evened(int64_t tokens) const;
  int64_t actual(int64_t tokens) const;
  int64_t allocator_bytes(int64_t training_tokens, Recompute recompute,
                          int64_t scoring_tokens) const;

  const Job& job_;
  const Machine& machine_;
  ActivationSizes sizes_;
  std::vector<Entry> models_;  // The policy's is the first.
};

}  // namespace ebb
