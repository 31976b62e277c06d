// How a role's microbatches go through its model: one by one, in a pipeline, or in waves.
#include <deque>

#include "core/step_progress.h"
#include "memory/activation_window.h"
#include "memory/layer_window.h"
#include "parallel/pipeline.h"
#include "roles/role.h"

namespace ebb {

void Role::run(const TrajectoryBatch& batch, Range samples, const Head& head, const WatchOf& watch,
               bool trains) {
  const RankGrid& grid = model_.grid();
  const RunSizes& sizes = runtime().sizes;
  const bool lockstep = sharded_ || (model_.config().experts && grid.expert.size() > 1);
  const std::vector<Indices> parts =
      WorkDivision{grid.data, trains ? sizes.microbatch_tokens : sizes.scoring_tokens, lockstep}
          .own_part(batch, samples);
  const bool streams = manager().layer_window() != nullptr && model_.config().is_decoder();
  const int64_t wave = trains    ? sizes.wave_microbatches
                       : streams ? sizes.scoring_wave_microbatches
                                 : 0;
  runtime().stop->begin_pass(lockstep ? 0 : grid.data.rank());
  detail::StepProgress::expect(std::ssize(parts), "microbatches");
  expect_passes(divide_up(std::ssize(parts), std::max<int64_t>(wave, 1)), trains);
  wave > 0 ? run_waves(batch, parts, head, watch, trains, wave)
           : run_singly(batch, parts, head, watch, trains);
  release_gathered();
  flops_ += (trains ? 3 : 1) * model_.forward_flops(batch.pass_shape(samples));
}

/// A pipeline stage is ahead with its forward passes by the number of stages that follow it.
void Role::expect_passes(int64_t count, bool trains) {
  detail::LayerWindow* window = manager().layer_window();
  if (window == nullptr || !manager().resident(State::kLayerWindow)) return;
  using Pass = detail::LayerWindow::Pass;
  const Group& stages = model_.grid().pipeline;
  const int64_t ahead = stages.size() - 1 - stages.rank();
  std::vector<Pass> passes;
  for (int64_t index = 0; index < count + ahead; ++index) {
    if (index < count) passes.push_back(Pass::kForward);
    if (trains && index >= ahead) passes.push_back(Pass::kBackward);
  }
  window->expect(passes, model_.config().tied_embeddings && model_.grid().is_last_stage());
}

void Role::run_singly(const TrajectoryBatch& batch, const std::vector<Indices>& parts,
                      const Head& head, const WatchOf& watch, bool trains) {
  const RankGrid& grid = model_.grid();
  StageWork work{.microbatches = std::ssize(parts), .grad_dtype = model_.dtype()};
  work.prepare = [&](int64_t index) {
    if (index > 0) detail::StepProgress::advance();
    const auto microbatch =
        std::make_shared<Microbatch>(batch, parts[index], model_, name() == kPolicyRole);
    const PassOptions options(trains ? runtime().sizes.recompute : Recompute::kNone,
                              model_.room_to_carry(microbatch->packed()),
                              watch ? watch(*microbatch) : nullptr);
    return StagePass{options.carried, [&, microbatch, options] {
                       Tensor hidden = model_.hidden_states(microbatch->packed(), options);
                       if (!grid.is_last_stage()) return hidden;
                       hidden = microbatch->response_states(hidden, model_.config());
                       return head(*microbatch, hidden);
                     }};
  };
  if (trains) {
    work.backward = [&](const Tensor& output, const Tensor& grad, bool last_microbatch) {
      training().ddp().backward(output, last_microbatch, grad);
    };
  }
  work.goes_on = [&] { return runtime().stop->next_iteration(); };
  run_pipeline(grid.pipeline, work);
}

void Role::run_waves(const TrajectoryBatch& batch, const std::vector<Indices>& parts,
                     const Head& head, const WatchOf& watch, bool trains,
                     int64_t wave_microbatches) {
  const int64_t count = divide_up(std::ssize(parts), wave_microbatches);
  for (int64_t index = 0; index < count && runtime().stop->next_iteration(); ++index) {
    const Range own = Range{0, std::ssize(parts)}.part(index, count);
    std::deque<Microbatch> microbatches;
    detail::Wave wave{.activations = trains ? &runtime().runner.activations() : nullptr};
    for (int64_t part = own.begin; part < own.end; ++part) {
      const Microbatch& microbatch =
          microbatches.emplace_back(batch, parts[part], model_, name() == kPolicyRole);
      wave.microbatches.push_back({&microbatch.packed(), watch ? watch(microbatch) : nullptr});
    }
    wave.head = [&](size_t member, const Tensor& hidden) {
      const Microbatch& microbatch = microbatches[member];
      const Tensor loss = head(microbatch, microbatch.response_states(hidden, model_.config()));
      if (trains) training().ddp().backward(loss, /*last_microbatch=*/false);
    };
    model_.run_wave(wave);
    detail::StepProgress::advance(own.size());
  }
}

}  // namespace ebb
