#include "trainer/roles/role.h"

#include "model/files/weights.h"
#include "parallel/pipeline.h"
#include "trainer/roles/frozen_shard_group.h"

namespace ebb {

WrapOptions wrap_options(const Job& job, const std::string& role) {
  WrapOptions options = job.parallel.wrap;
  if (role != JobPhases::kPolicy) options.layer_class = WrapOptions().layer_class;
  return options;
}

Role::Role(std::string name, Model& model, const ModelSource& source,
           const TrainedModelJob* settings, const RunContext& context)
    : name_(std::move(name)), model_(model), context_(context) {
  const RankGrid& grid = model.grid();
  if (context.layout.fully_sharded) {
    sharded_.emplace(model.parameters(), wrap(model, wrap_options(context.job, name_)),
                     Layout::replicas_in(grid));
  }
  ParameterSet& parameters = sharded_ ? sharded_->shards() : model.parameters();
  if (settings != nullptr) {
    training_.emplace(name_, model, parameters, *settings, context);
    if (sharded_) sharded_->take_gradients();
  } else {
    frozen_.emplace(parameters, context.job.memory.bucket_size_mb, context.engine,
                    sharded_ ? Group() : detail::frozen_shard_group(model, context.grid));
  }
  source.random ? randomize_weights(model, source.key)
                : load_weights(model, source.folder, source.key);
  if (training_) training_->optimizer().reload_main_weights();
  context.runner.add(name_,
                     training_ ? static_cast<MemoryManager&>(training_->memory()) : *frozen_);
}

void Role::run(const Experience& experience, Range samples, const Head& head, const WatchOf& watch,
               bool trains) {
  const RankGrid& grid = model_.grid();
  const RunSizes& sizes = context_.sizes;
  const bool lockstep = sharded_ || (model_.config().experts && grid.expert.size() > 1);
  const std::vector<Indices> parts =
      WorkDivision{grid.data, trains ? sizes.microbatch_tokens : sizes.scoring_tokens, lockstep}
          .own_part(experience, samples);
  StageWork work{.microbatches = std::ssize(parts), .grad_dtype = model_.dtype()};
  work.prepare = [&](int64_t index) {
    const auto batch = std::make_shared<Microbatch>(experience, parts[index], model_.device());
    const PassOptions options(trains ? sizes.recompute : Recompute::kNone,
                              model_.room_to_carry(batch->packed()),
                              watch ? watch(*batch) : nullptr);
    return StagePass{options.carried, [&, batch, options] {
                       Tensor hidden = model_.hidden_states(batch->packed(), options);
                       if (!grid.is_last_stage()) return hidden;
                       hidden = batch->response_states(hidden, model_.config());
                       return head(*batch, hidden);
                     }};
  };
  if (trains) {
    work.backward = [&](const Tensor& output, const Tensor& grad, bool last_microbatch) {
      training_->ddp().backward(output, last_microbatch, grad);
    };
  }
  context_.stop->begin_pass(lockstep ? 0 : grid.data.rank());
  work.goes_on = [&] { return context_.stop->next_iteration(); };
  run_pipeline(grid.pipeline, work);
  release_gathered();
}

Tensor Role::total(const Tensor& own) const {
  Tensor sum = model_.grid().world.sum(model_.grid().reports() ? own : at::zeros_like(own));
  context_.stop->check();
  return sum;
}

void Role::release_gathered() {
  if (sharded_) sharded_->release_all();
}

void Role::forward(const Experience& experience, Range samples, const Head& head,
                   const WatchOf& watch) {
  const at::NoGradGuard no_grad;
  run(experience, samples, head, watch, /*trains=*/false);
}

void Role::backward(const Experience& experience, Range samples, const Head& head,
                    const WatchOf& watch) {
  run(experience, samples, head, watch, /*trains=*/true);
  training_->ddp().finish_grad_sync();
}

Tensor Role::column(const Experience& experience, const Head& head) {
  const Tensor own = zeros(experience.response_tokens());
  forward(experience, {0, experience.size()}, [&](const Microbatch& batch, const Tensor& states) {
    batch.put(own, head(batch, states));
    return Tensor();
  });
  return total(own);
}

Tensor logprobs_column(Cast<LanguageModel>& cast, const Experience& experience, SoftmaxRule rule) {
  return cast.role.column(experience, [&](const Microbatch& batch, const Tensor& states) {
    return cast.model.logprobs(states, batch.targets(), rule).logprob;
  });
}

Reference::Reference(Cast<LanguageModel>& policy, const RunContext& context)
    : policy_(policy), context_(context) {
  if (context.inputs.reference)
    own_.emplace(JobPhases::kReference, *context.inputs.reference, context);
}

Tensor Reference::logprobs(const Experience& experience, SoftmaxRule rule) {
  const auto scope = context_.runner.enter(*context_.phases.reference);
  if (own_) return logprobs_column(*own_, experience, rule);
  policy_.model.use_adapters(false);
  Tensor column = logprobs_column(policy_, experience, rule);
  policy_.model.use_adapters(true);
  return column;
}

}  // namespace ebb
