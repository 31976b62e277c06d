#pragma once

#include "memory/inference_memory_manager.h"
#include "model/language_model.h"
#include "model/scalar_model.h"
#include "optim/sharded_parameters.h"
#include "trainer/experience.h"
#include "trainer/roles/training.h"

namespace ebb {

/// The job's class is one of the policy's. Other models are cut by block.
WrapOptions wrap_options(const Job& job, const std::string& role);

/// A model in a job: filled, handed to the phase runner, and run over samples under any layout.
/// All ranks call each method together.
class Role {
 public:
  /// Works on the states before a microbatch's targets. Only the last stage calls it.
  using Head = std::function<Tensor(const Microbatch& batch, const Tensor& states)>;
  using WatchOf = std::function<RouterWatch(const Microbatch& batch)>;

  /// Without `settings` the model is frozen.
  Role(std::string name, Model& model, const ModelSource& source, const TrainedModelJob* settings,
       const RunContext& context);

  /// A pass without gradients.
  void forward(const Experience& experience, Range samples, const Head& head,
               const WatchOf& watch = nullptr);

  /// Adds the gradient of the losses that `head` gives, and sums it over the ranks.
  void backward(const Experience& experience, Range samples, const Head& head,
                const WatchOf& watch = nullptr);

  /// A whole column on the host, from the entries that `head` gives.
  Tensor column(const Experience& experience, const Head& head);

  /// Zeros on the device, for heads to add to.
  Tensor zeros(int64_t count) const {
    return at::zeros({count}, at::device(model_.device()).dtype(at::kFloat));
  }

  /// The sum, on the host, of what the heads have put into such a tensor on each rank. If the
  /// job is stopping, the passes may have been left early, and this throws instead.
  Tensor total(const Tensor& own) const;

  /// Frees what reading the weights outside a pass has gathered.
  void release_gathered();

  const std::string& name() const { return name_; }
  Model& model() const { return model_; }
  Training& training() { return *training_; }

 private:
  void run(const Experience& experience, Range samples, const Head& head, const WatchOf& watch,
           bool trains);

  std::string name_;
  Model& model_;
  const RunContext& context_;
  std::optional<ShardedParameters> sharded_;
  std::optional<Training> training_;
  std::optional<InferenceMemoryManager> frozen_;
};

/// A model with the role that holds its memory.
template <typename Kind>
struct Cast {
  Cast(const std::string& name, const ModelSource& source, const RunContext& context,
       const TrainedModelJob* settings = nullptr)
      : model(source.config, context.site.options(), Layout::grid_for(source.config, context.grid)),
        role(name, model, source, context.job.evaluates ? nullptr : settings, context) {}

  Kind model;
  Role role;
};

/// Each target's log-probability.
Tensor logprobs_column(Cast<LanguageModel>& cast, const Experience& experience, SoftmaxRule rule);

/// The model that a policy is kept near: one of its own, or the policy with its adapters off.
class Reference {
 public:
  Reference(Cast<LanguageModel>& policy, const RunContext& context);

  /// Enters the reference's phase.
  Tensor logprobs(const Experience& experience, SoftmaxRule rule);

 private:
  Cast<LanguageModel>& policy_;
  const RunContext& context_;
  std::optional<Cast<LanguageModel>> own_;
};

}  // namespace ebb
