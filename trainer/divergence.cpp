#include "trainer/divergence.h"

#include <algorithm>

namespace ebb::detail {
namespace {

constexpr int64_t kProbeTokens = 32;

/// Runs the model forward over one short sequence of ids from all over its vocabulary.
bool has_finite_outputs(Role& role, const RunContext& context) {
  const ModelConfig& config = role.model().config();
  Tokens tokens(std::min(kProbeTokens, config.max_positions));
  for (int64_t i = 0; i < std::ssize(tokens); ++i) {
    tokens[i] = static_cast<TokenId>(i * config.vocab_size / std::ssize(tokens));
  }
  Experience probe;
  probe.add_group(TokenSpan(tokens).first(1), {TokenSpan(tokens).subspan(1)});

  const Phase phase{"probe", {{role.name(), State::kWeights}}};
  context.runner.schedule({phase});
  Tensor sums;
  {
    const auto scope = context.runner.enter(phase);
    sums = role.column(probe, [](const Microbatch& /*batch*/, const Tensor& states) {
      return states.to(at::kFloat).sum(1);
    });
  }
  context.runner.take_report();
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

bool weights_are_sound(Loop& loop, const RunContext& context) {
  return std::ranges::all_of(loop.trained_roles(), [&](Role* role) {
    return role->training().skipped_in_a_row() == 0 || has_finite_outputs(*role, context);
  });
}

void require_sound_result(Loop& loop, const RunContext& context) {
  require_few_skipped_updates(loop, 2);  // One skipped update may be the fault of its batch.
  for (Role* role : loop.trained_roles()) {
    if (has_finite_outputs(*role, context)) continue;
    throw Stopped(Stopped::Cause::kDivergence,
                  concat("the outputs of the ", role->name(), " are not finite"));
  }
}

std::string advice_after_divergence(const RunContext& context, int64_t proven) {
  const std::string remedy =
      concat("run the same command with a lower models.policy.optimizer.lr",
             context.job.has_critic() ? " or models.critic.optimizer.lr" : "");
  if (proven > 0) {
    return concat("The checkpoint of step ", proven,
                  " is the last that a finite step followed. To go on from it, ", remedy);
  }
  return concat("There is no checkpoint that a finite step followed. To start again, ", remedy,
                context.site.dtype == at::kHalf ? ", or with train.precision=bf16" : "");
}

}  // namespace ebb::detail
