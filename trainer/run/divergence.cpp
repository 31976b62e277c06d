#include "trainer/run/divergence.h"

#include <algorithm>

#include "core/text.h"

namespace ebb::detail {
namespace {

constexpr int64_t kProbeTokens = 32;

/// Runs the model forward over one short sequence of ids from all over its vocabulary.
bool has_finite_outputs(Role& role, const RunningJob& running) {
  const ModelConfig& config = role.model().config();
  Tokens tokens(std::min(kProbeTokens, config.max_positions));
  for (int64_t i = 0; i < std::ssize(tokens); ++i) {
    tokens[i] = static_cast<TokenId>(i * config.vocab_size / std::ssize(tokens));
  }
  TrajectoryBatch probe;
  probe.add_group(TokenSpan(tokens).first(1), {TokenSpan(tokens).subspan(1)});

  const Phase phase = role.inference_phase("probe");
  running.runtime.runner.schedule({phase});
  Tensor sums;
  {
    const auto scope = running.runtime.runner.enter(phase);
    sums = role.column(probe, [](const Microbatch& /*batch*/, const Tensor& states) {
      return states.to(at::kFloat).sum(1);
    });
  }
  running.runtime.runner.take_report();
  return sums.isfinite().all().item<bool>();
}

}  // namespace

void require_few_skipped_updates(Loop& loop, int64_t limit) {
  for (Role* role : loop.trained_roles()) {
    const int64_t skipped = role->training().skipped_in_a_row();
    if (skipped < limit) continue;
    throw Stopped(Stopped::Cause::kDivergence,
                  concat("the last ", skipped, " updates of the ", role->name(),
                         " were skipped, as their gradients were not finite"));
  }
}

bool weights_are_sound(Loop& loop, const RunningJob& running) {
  return std::ranges::all_of(loop.trained_roles(), [&](Role* role) {
    return role->training().skipped_in_a_row() == 0 || has_finite_outputs(*role, running);
  });
}

void require_sound_result(Loop& loop, const RunningJob& running) {
  require_few_skipped_updates(loop, 2);  // One skipped update may be the fault of its batch.
  for (Role* role : loop.trained_roles()) {
    if (has_finite_outputs(*role, running)) continue;
    throw Stopped(Stopped::Cause::kDivergence,
                  concat("the outputs of the ", role->name(), " are not finite"));
  }
}

std::string advice_after_divergence(const RunningJob& running, int64_t proven) {
  std::vector<std::string> keys;
  for (const RoleSpec& role : role_specs(running.job)) {
    if (role.trained) keys.push_back("models." + role.name + ".optimizer.lr");
  }
  const std::string remedy = "run the same command with a lower " + join(keys, " or ");
  if (proven > 0) {
    return concat("The checkpoint of step ", proven,
                  " is the last that a finite step followed. To go on from it, ", remedy);
  }
  return concat("There is no checkpoint that a finite step followed. To start again, ", remedy,
                running.device_context.dtype == at::kHalf ? ", or with train.precision=bf16" : "");
}

}  // namespace ebb::detail
