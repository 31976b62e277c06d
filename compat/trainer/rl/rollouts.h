// What this header declared is now in roles/generator.h.
#pragma once

#include "roles/generator.h"
#include "rollout/engine.h"
#include "rollout/inference_copy.h"
#include "trainer/rewards/sample.h"
#include "trainer/roles/role.h"

namespace ebb {

/// A Generator that enters its phases itself.
class Rollouts {
 public:
  Rollouts(Cast<LanguageModel>& policy, const RunContext& context)
      : runner_(context.runner),
        generator_(policy.role, context.job.rollout, context.job.validation,
                   {static_cast<uint64_t>(context.job.seed)}, context.inputs.data.longest) {
    generator_.materialize(policy.role.runtime());
  }

  Samples draw(const std::vector<const Prompt*>& prompts, int64_t step, int64_t first) {
    const auto scope = enter_rollout();
    return detail::samples_of(generator_.generate(prompts, step, first));
  }

  Samples draw_for_validation(const std::vector<const Prompt*>& prompts) {
    const auto scope = enter_rollout();
    return detail::samples_of(generator_.generate_for_validation(prompts));
  }

  SoftmaxRule softmax() const { return generator_.softmax(); }

 private:
  PhaseRunner::Scope enter_rollout() {
    if (const auto phase = generator_.gather_phase()) {
      const auto scope = runner_.enter(*phase);
      generator_.gather();
    }
    return runner_.enter(generator_.phase());
  }

  PhaseRunner& runner_;
  Generator generator_;
};

}  // namespace ebb
