#include "plan/plan.h"

#include "parallel/fake_world.h"
#include "plan/strategy_search.h"

namespace ebb::detail {
namespace {

// The context, the kernels' code and the graphs, as measured on an H100.
constexpr int64_t kCudaRuntimeBytes = mebibytes(800);
constexpr int64_t kNcclBytes = mebibytes(1024);  // An allowance for each communicator.

// More rows decode at once only while their logits and graphs take at most one part in this many of
// the device.
constexpr int64_t kDecodeShare = 32;

/// A checkpoint has each trained parameter once, with its optimizer state.
int64_t checkpoint_bytes(Roles& roles) {
  int64_t bytes = 0;
  for (const Role& role : roles) {
    if (!role.is_trained()) continue;
    const std::unique_ptr<Model> whole = role.model().whole();
    // A weight in fp16 has a whole main weight beside it, and one in bf16 only a remainder.
    const int64_t of_weight = whole->dtype() == at::kHalf ? 6 : 4;
    for (const Parameter& parameter : whole->parameters()) {
      const int64_t count = parameter.traits.trainable ? parameter.weight.numel() : 0;
      bytes += count * of_weight + moment_bytes(role.moments(), count, /*slots=*/0);
    }
  }
  return bytes;
}

}  // namespace

std::vector<StagePlan> make_plan(const PlanInputs& inputs) {
  std::vector<RankDescription> ranks;
  MicrobatchPlanner microbatches(inputs.workload);
  int communicators = 0;
  for (int stage = 0; stage < inputs.grid.pipeline; ++stage) {
    // The grid and the models split the fake world as they will split the real one.
    const FakeWorld world(stage * (inputs.ranks / inputs.grid.pipeline), inputs.ranks);
    Roles& roles =
        *ranks.emplace_back(inputs.describe(RankGrid::over(world.group(), inputs.grid))).roles;
    communicators = std::max(communicators, world.communicators());
    microbatches.add_stage(roles);
  }

  Roles& roles = *ranks.front().roles;
  const int64_t runtime_bytes =
      roles.policy().options().device.is_cpu() ? 0 : kCudaRuntimeBytes + communicators * kNcclBytes;
  const std::vector<int64_t> row_choices =
      roles.has_generator() ? roles.generator().row_choices(inputs.workload.validation_samples)
                            : std::vector<int64_t>{0};
  std::optional<StagePlacer> placer;
  for (const int64_t rows : row_choices) {
    microbatches.set_decode_rows(rows);
    placer.emplace(inputs, ranks, microbatches, runtime_bytes, rows);
    const auto fits = [&](const StagePlan& plan) { return inputs.budget.holds(plan.memory); };
    if (rows != row_choices.back() && std::ranges::all_of(placer->place({}), fits) &&
        microbatches.decode_bytes() <= inputs.budget.device_bytes / kDecodeShare) {
      break;
    }
  }
  std::vector<StagePlan> plans =
      search_strategies(*placer, inputs.budget, roles, microbatches.wave_token_choices());
  const int64_t of_checkpoint = checkpoint_bytes(roles);
  for (StagePlan& plan : plans) plan.checkpoint_bytes = of_checkpoint;
  return plans;
}

}  // namespace ebb::detail
