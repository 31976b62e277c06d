#pragma once

#include "memory/planner.h"
#include "trainer/job_inputs.h"
#include "trainer/site.h"

namespace ebb {

class Model;

/// Works out a job's memory on one rank, from models that have no storage.
class Footprint {
 public:
  Footprint(const Job& job, const JobInputs& inputs, const Site& site)
      : job_(job), inputs_(inputs), site_(site) {}

  void add_frozen(const std::string& role, const Model& model, const ModelJob& settings);
  void add_trained(const std::string& role, const Model& model, const ModelJob& settings);
  void add_kv_cache();

  /// Estimates of what one microbatch takes, without and with a backward pass.
  int64_t scoring_bytes(const Model& model) const { return activation_bytes(model, 2); }
  int64_t training_bytes(const Model& model) const;

  /// Decides what `memory.offload: auto` left open, alike on all ranks. A job that does not fit its
  /// budgets is an InputError.
  MemoryPlan plan(std::vector<Phase> phases) const;

 private:
  void add(const std::string& role, State state, int64_t device_bytes, int64_t store_bytes,
           const ModelJob& settings);
  int64_t activation_bytes(const Model& model, int64_t live_layers) const;
  int64_t device_budget() const;

  const Job& job_;
  const JobInputs& inputs_;
  const Site& site_;
  std::vector<StateSize> states_;
};

}  // namespace ebb
