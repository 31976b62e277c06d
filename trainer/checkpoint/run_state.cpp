#include "trainer/checkpoint/run_state.h"

#include "core/cuda/runtime.h"
#include "core/stream_observer.h"
#include "model/files/config_file.h"
#include "model/files/stored_head.h"
#include "trainer/checkpoint/pruning.h"
#include "trainer/checkpoint/resume.h"
#include "trainer/checkpoint/tile_files.h"

namespace ebb {
namespace {

using SlotState = MixedPrecisionOptimizer::SlotState;

std::string rank_file(int64_t rank) { return concat("rank-", rank, ".safetensors"); }

void for_each_kind(const std::string& role, const SlotState& slot,
                   const std::function<void(const std::string& kind, const Tensor&)>& visit) {
  if (slot.main_weights.defined()) visit(role + "/main_weights", slot.main_weights);
  visit(role + "/exp_avg", slot.exp_avg);
  visit(role + "/exp_avg_sq", slot.exp_avg_sq);
}

void add_tiles(Role& role, TileWriter& writer) {
  const TileNames names(role.model());
  DistributedDataParallel& ddp = role.training().ddp();
  for (const Parameter& home : ddp.parameters()) {
    const Tensor flat = home.weight.view(-1);
    const HeldElements held = held_elements(flat);
    // Replicas share the writing, unless their stores have divided the weight already.
    const Group& replicas = ddp.groups().of(home.traits.expert);
    const bool divided =
        !is_resident(flat) && Region::of(flat)->stored().bytes.numel() < Region::of(flat)->bytes();
    const Range own = divided ? held.elements : replicas.shard(flat.numel());
    if (own.size() == 0) continue;
    writer.add(role.name() + "/weights", names, home, own,
               part_of(held.values, own.shifted(-held.elements.begin)));
  }
  for (const SlotState& slot : role.training().optimizer().own_slots()) {
    for_each_kind(role.name(), slot, [&](const std::string& kind, const Tensor& state) {
      writer.add(kind, names, slot.parameter, slot.elements, held_elements(state).values);
    });
  }
}

/// Also writes the config and the tokenizer, so that the checkpoint can be exported on its own.
Json describe(Role& role, const RunningJob& running, const fs::path& folder) {
  const ModelSource& source = role.source();
  const std::string& path = role.training().settings().path;
  fs::create_directories(folder);
  write_model_config(source.folder, folder,
                     std::string(c10::getDtypeNames(running.device_context.dtype).first));
  detail::correct_saved_config(source.config, folder);
  write_stop_tokens(folder, source.config.stop_tokens);
  source.save_tokenizer(folder);
  const auto [steps_taken, loss_scale] = role.training().optimizer().counters();
  Json description = {{"base", path.empty() ? running.job.policy.path : path},
                      {"scalar_head", dynamic_cast<ScalarModel*>(&role.model()) != nullptr},
                      {"steps_taken", steps_taken},
                      {"skipped_updates", role.training().skipped_updates()},
                      {"loss_scale", loss_scale.scale},
                      {"overflows", loss_scale.overflows},
                      {"clean_steps", loss_scale.clean_steps}};
  if (const auto& lora = source.config.lora) {
    description["lora"] = {
        {"rank", lora->rank}, {"alpha", lora->alpha}, {"targets", lora->targets}};
  }
  return description;
}

void finish(Loop& loop, const RunningJob& running, Manifest manifest, const fs::path& partial) {
  manifest.state = Resumption::notes(running);
  manifest.state["loop"] = loop.state();
  for (Role* role : loop.trained_roles()) {
    manifest.state["roles"][role->name()] = describe(*role, running, partial / role->name());
  }
  write_file(partial / "job.yaml", running.job.record.yaml);
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(partial)) {
    const std::string name = entry.path().lexically_relative(partial);
    if (entry.is_regular_file() && !manifest.files.contains(name))
      manifest.files[name] = sum_of_file(entry);
  }
  manifest.write(partial);

  const fs::path& run = running.job.output_dir;
  publish_folder(partial, checkpoint_path(run, manifest.step));
  detail::prune_checkpoints(run, running.job.checkpoint.keep,
                            detail::last_proven_checkpoint(loop, running));
}

void restore_role(Role& role, const Json& description, const TileReader& reader) {
  reader.read_weights(role.name(), role.model());
  const TileNames names(role.model());
  role.training().skipped_updates() = description.at("skipped_updates");
  role.training().optimizer().restore(
      {description.at("steps_taken"),
       {description.at("loss_scale"), description.at("overflows"), description.at("clean_steps")}},
      [&](const SlotState& slot) {
        for_each_kind(role.name(), slot, [&](const std::string& kind, const Tensor& state) {
          reader.read(kind, names, slot.parameter, slot.elements, state);
        });
      });
}

}  // namespace

void save_checkpoint(Loop& loop, const RunningJob& running, int64_t step) {
  const Group& world = running.world();
  const fs::path partial = checkpoint_path(running.job.output_dir, step).string() + ".partial";
  if (running.device_context.device.is_cuda())
    cuda::synchronize();  // Steps and copies may still be running.
  if (auto* observer = detail::stream_observer) observer->synchronize();
  // Rank 0 cleared away what a crash had left when it opened the run.
  fs::create_directories(partial);
  TileWriter writer;
  for (Role* role : loop.trained_roles()) add_tiles(*role, writer);
  const FileSum own = writer.write(partial / rank_file(world.rank()));

  const Tensor sums = at::zeros({world.size(), 2}, at::kLong);
  sums[world.rank()] = at::tensor({own.bytes, int64_t{own.crc32c}});
  const std::vector<int64_t> all = to_vector<int64_t>(world.sum(sums));
  if (world.rank() == 0) {
    Manifest manifest{step};
    for (int64_t rank = 0; rank < world.size(); ++rank) {
      require_input(fs::exists(partial / rank_file(rank)),
                    "output_dir: rank 0 cannot see what rank ", rank, " wrote in ",
                    partial.string(), ". Checkpoints need a folder that all machines share");
      manifest.files[rank_file(rank)] = {all[2 * rank], static_cast<uint32_t>(all[2 * rank + 1])};
    }
    finish(loop, running, std::move(manifest), partial);
  }
  world.barrier();
}

void restore_checkpoint(Loop& loop, const RunningJob& running, int64_t step) {
  const fs::path folder = checkpoint_path(running.job.output_dir, step);
  const Manifest manifest = Manifest::read(folder);
  const TileReader reader(folder, manifest);
  loop.restore(manifest.state.at("loop"));
  for (Role* role : loop.trained_roles()) {
    const Phase phase = role->update_phases().step;
    running.runtime.runner.schedule({phase});
    const auto scope = running.runtime.runner.enter(phase);
    restore_role(*role, manifest.state.at("roles").at(role->name()), reader);
  }
  running.runtime.runner.take_report();
}

int64_t detail::last_proven_checkpoint(Loop& loop, const RunningJob& running) {
  UpdateCounts applied;
  for (Role* role : loop.trained_roles()) {
    applied[role->name()] = role->training().optimizer().steps_taken();
  }
  return last_proven_checkpoint(running.job.output_dir, applied);
}

}  // namespace ebb
