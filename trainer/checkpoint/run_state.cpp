#include "trainer/checkpoint/run_state.h"

#include "trainer/checkpoint/parent_run.h"
#include "trainer/checkpoint/pruning.h"
#include "trainer/checkpoint/saver.h"
#include "trainer/checkpoint/tile_files.h"

namespace ebb {
namespace {

void restore_role(Role& role, const Manifest& manifest, const TileReader& reader) {
  const std::string& name = role.name();
  const Json& description = manifest.state.at("roles").at(name);
  reader.read_weights(name, role.model());
  role.release_gathered();
  const TileNames names(role.model());
  role.training().skipped_updates() = description.at("skipped_updates");
  const MixedPrecisionOptimizer::Counters counters{
      description.at("steps_taken"),
      {description.at("loss_scale"), description.at("overflows"), description.at("clean_steps")}};
  const auto read = [&](const auto& slot, const detail::StoredMoments& moments) {
    if (slot.main_weights.defined()) {
      reader.read(name + detail::main_weights_kind(slot.main_weights), names, slot.parameter,
                  slot.elements, slot.main_weights);
    }
    reader.read_moments(name, names, slot.parameter, slot.elements, moments);
  };
  MixedPrecisionOptimizer& optimizer = role.training().optimizer();
  if (manifest.format == 1) {  // All of its optimizer state is in fp32.
    optimizer.restore(counters, [&](const MixedPrecisionOptimizer::SlotState& slot) {
      read(slot, {slot.exp_avg, slot.exp_avg_sq});
    });
  } else {
    optimizer.restore_stored(counters,
                             [&](const detail::StoredSlot& slot) { read(slot, slot.moments); });
  }
}

void restore_roles(Loop& loop, const RunningJob& running, const fs::path& folder,
                   const Manifest& manifest) {
  const TileReader reader(folder, manifest);
  for (Role* role : loop.trained_roles()) {
    if (!manifest.state.at("roles").contains(role->name()))
      continue;  // It is new since the parent run.
    const Phase phase = role->update_phases().step;
    running.runtime.runner.schedule({phase});
    const auto scope = running.runtime.runner.enter(phase);
    restore_role(*role, manifest, reader);
  }
  running.runtime.runner.take_report();
}

}  // namespace

void save_checkpoint(Loop& loop, const RunningJob& running, int64_t step) {
  detail::CheckpointSaver(loop, running).save(step, /*in_background=*/false);
}

void restore_checkpoint(Loop& loop, const RunningJob& running, int64_t step) {
  const fs::path folder = checkpoint_path(running.job.output_dir, step);
  const Manifest manifest = Manifest::read(folder);
  loop.restore(manifest.state.at("loop"));
  restore_roles(loop, running, folder, manifest);
}

void detail::restore_from_parent(Loop& loop, const RunningJob& running, const ParentRun& parent) {
  Json state = loop.state();
  state.update(parent.loop_state());
  loop.restore(state);
  restore_roles(loop, running, parent.checkpoint(), Manifest::read(parent.checkpoint()));
}

int64_t detail::last_proven_checkpoint(Loop& loop, const RunningJob& running) {
  UpdateCounts applied;
  for (Role* role : loop.trained_roles()) {
    applied[role->name()] = role->training().optimizer().steps_taken();
  }
  return last_proven_checkpoint(running.job.output_dir, applied);
}

}  // namespace ebb
