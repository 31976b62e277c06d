// This header has moved to roles/role.h.
#pragma once

#include "memory/inference_memory_manager.h"
#include "model/language_model.h"
#include "model/scalar_model.h"
#include "optim/sharded_parameters.h"
#include "roles/role.h"
#include "trainer/experience.h"
#include "trainer/roles/training.h"

namespace ebb {

[[deprecated("use the overload for ParallelJob")]] inline WrapOptions wrap_options(
    const Job& job, const std::string& role) {
  return wrap_options(job.parallel, role);
}

/// A model with the role that holds its memory. A Role now owns its model.
template <typename Kind>
struct Cast {
  Cast(const std::string& name, const ModelSource& source, const RunContext& context,
       const TrainedModelJob* settings = nullptr)
      : model(source.config, context.site.options(), model_grid(source.config, context.grid)),
        role(name, model, source, context.job.evaluates ? nullptr : settings, context) {}

  Kind model;
  Role role;
};

[[deprecated("use Role::logprobs")]] inline Tensor logprobs_column(Cast<LanguageModel>& cast,
                                                                   const TrajectoryBatch& batch,
                                                                   SoftmaxRule rule) {
  return cast.role.logprobs(batch, rule);
}

/// The reference model: one of its own, or the policy with its adapters off.
class [[deprecated("use a RoleSpec named kReferenceRole")]] Reference {
 public:
  Reference(Cast<LanguageModel>& policy, const RunContext& context) {
    const RunningJob running = context;
    if (const auto& source = context.inputs.reference) {
      role_.emplace(kReferenceRole, HeadKind::kLanguage, *source, nullptr,
                    detail::role_options(running));
    } else {
      role_.emplace(kReferenceRole, policy.role);
    }
    role_->materialize(running.runtime);
  }

  /// Enters the reference's phase.
  Tensor logprobs(const TrajectoryBatch& batch, SoftmaxRule rule) {
    const auto scope = role_->runtime().runner.enter(role_->inference_phase("reference"));
    return role_->logprobs(batch, rule);
  }

 private:
  std::optional<Role> role_;
};

}  // namespace ebb
