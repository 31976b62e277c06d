#include "trainer/checkpoint/pruning.h"

#include <algorithm>

#include "trainer/checkpoint/best.h"
#include "trainer/checkpoint/manifest.h"

namespace ebb::detail {

int64_t last_proven_checkpoint(const fs::path& run, const UpdateCounts& applied) {
  for (const int64_t step : checkpoint_steps(run)) {
    Json roles;
    try {
      roles = Manifest::read(checkpoint_path(run, step)).state.at("roles");
    } catch (const Manifest::Damaged&) {
      continue;
    }
    // A role without any update, such as the policy while the critic warms up, needs no proof.
    const auto is_proven = [&](const UpdateCounts::value_type& role) {
      return role.second == 0 || roles.at(role.first).at("steps_taken") < role.second;
    };
    if (std::ranges::all_of(applied, is_proven)) return step;
  }
  return 0;
}

void prune_checkpoints(const fs::path& run, int64_t keep, int64_t spared) {
  const std::vector<int64_t> steps = checkpoint_steps(run);
  const int64_t best = best_step(run);
  for (size_t i = keep; i < steps.size(); ++i) {
    if (steps[i] != spared && steps[i] != best) discard_folder(checkpoint_path(run, steps[i]));
  }
}

void set_aside_checkpoints(const fs::path& run, int64_t step, const std::string& suffix) {
  for (const int64_t later : checkpoint_steps(run)) {
    if (later <= step) break;
    const fs::path folder = checkpoint_path(run, later);
    fs::remove_all(folder.string() + suffix);
    fs::rename(folder, folder.string() + suffix);
  }
}

}  // namespace ebb::detail
