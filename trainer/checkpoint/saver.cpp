#include "trainer/checkpoint/saver.h"

#include <thread>

#include "core/cuda/runtime.h"
#include "core/host_memory.h"
#include "core/log.h"
#include "core/stream_observer.h"
#include "core/text.h"
#include "model/files/config_file.h"
#include "model/files/stored_head.h"
#include "trainer/checkpoint/best.h"
#include "trainer/checkpoint/pruning.h"
#include "trainer/checkpoint/resume.h"
#include "trainer/checkpoint/run_state.h"
#include "trainer/checkpoint/tile_files.h"

namespace ebb::detail {
namespace {

using Clock = std::chrono::steady_clock;

std::string seconds_since(Clock::time_point start) {
  return format_fixed(std::chrono::duration<double>(Clock::now() - start).count(), 2) + " s";
}

template <typename Future>
bool is_ready(const Future& future) {
  return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

std::string rank_file(int rank) { return concat("rank-", rank, ".safetensors"); }

/// A rank's thread cannot use collectives, so it tells rank 0 of its file through this one.
fs::path receipt_file(const fs::path& partial, int rank) {
  return partial / concat("rank-", rank, ".receipt");
}

void write_rank_file(const TileWriter& writer, const fs::path& partial, int rank) {
  const FileSum sum = writer.write(partial / rank_file(rank));
  const fs::path draft = receipt_file(partial, rank).string() + ".partial";
  write_file(draft, Json{sum.bytes, sum.crc32c}.dump());
  fs::rename(draft, receipt_file(partial, rank));
}

Tensor held_values(const Tensor& state) {
  return state.defined() ? held_elements(state).values : state;
}

void add_tiles(Role& role, TileWriter& writer) {
  role.release_gathered();
  const TileNames names(role.model());
  DistributedDataParallel& ddp = role.training().ddp();
  for (const Parameter& home : ddp.parameters()) {
    if (!home.traits.trainable) continue;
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
  for (const StoredSlot& slot : role.training().optimizer().stored_slots()) {
    if (slot.main_weights.defined()) {
      writer.add(role.name() + main_weights_kind(slot.main_weights), names, slot.parameter,
                 slot.elements, held_values(slot.main_weights));
    }
    const StoredMoments& moments = slot.moments;
    writer.add_moments(role.name(), names, slot.parameter, slot.elements,
                       {held_values(moments.exp_avg), held_values(moments.exp_avg_sq),
                        held_values(moments.scales), moments.phase});
  }
}

Json describe(Role& role, const Job& job) {
  const ModelSource& source = role.source();
  const std::string& path = role.training().settings().path;
  const auto [steps_taken, loss_scale] = role.training().optimizer().counters();
  Json description = {{"base", path.empty() ? job.policy.path : path},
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
  if (source.random) description["base_seed"] = source.key.bits;
  return description;
}

/// With the config and the tokenizer, a checkpoint can be exported without its job.
void write_description_files(const ModelSource& source, at::ScalarType dtype,
                             const fs::path& folder) {
  fs::create_directories(folder);
  write_model_config(source.folder, folder, std::string(c10::getDtypeNames(dtype).first));
  correct_saved_config(source.config, folder);
  write_stop_tokens(folder, source.config.stop_tokens);
  source.save_tokenizer(folder);
}

}  // namespace

CheckpointSaver::CheckpointSaver(Loop& loop, const RunningJob& running)
    : loop_(loop), running_(running), host_store_(running.device_context.device, INT64_MAX) {}

CheckpointSaver::~CheckpointSaver() {
  running_.runtime.runner.hold_steps(nullptr);
  if (written_.valid()) written_.wait();
  abandoned_ = true;
}

TileWriter CheckpointSaver::collect_tiles() const {
  // Steps and copies may still be running.
  if (running_.device_context.device.is_cuda()) cuda::synchronize();
  if (stream_observer != nullptr) stream_observer->synchronize();
  running_.runtime.engine.check_disk();
  TileWriter writer;
  for (Role* role : loop_.trained_roles()) add_tiles(*role, writer);
  return writer;
}

/// What the host's budget leaves beside the plan, and at most half of what the machine has free.
/// Stores that the plan has yet to take are not free.
int64_t CheckpointSaver::host_room() const {
  const MemoryPlan& plan = running_.runtime.runner.plan();
  const int64_t pending = plan.host_bytes() - running_.runtime.engine.host_store().used_bytes();
  const int64_t free = available_host_bytes() / running_.device_context.local_ranks - pending;
  return std::min(plan.request().host_budget - plan.host_bytes(),
                  (free + host_store_.used_bytes()) / 2);
}

void CheckpointSaver::reserve() {
  const int64_t bytes = collect_tiles().snapshot_bytes(/*stores=*/true);
  if (bytes <= host_room()) snapshot_ = host_store_.allocate(bytes);
}

bool CheckpointSaver::take_snapshot(TileWriter& writer) {
  const int64_t room = std::max(host_room(), host_store_.used_bytes());
  const bool stores = writer.snapshot_bytes(/*stores=*/true) <= room;
  const int64_t bytes = writer.snapshot_bytes(stores);
  if (bytes > std::max<int64_t>(room, 0)) return false;
  if (bytes > host_store_.used_bytes()) {
    snapshot_.reset();
    snapshot_ = host_store_.allocate(bytes);
  }
  writer.copy_into(snapshot_, stores);
  return true;
}

void CheckpointSaver::require_shared_folder(const fs::path& partial) const {
  const Group& world = running_.world();
  write_file(partial / rank_file(world.rank()), "");
  world.barrier();
  for (int rank = 0; world.rank() == 0 && rank < world.size(); ++rank) {
    require_input(fs::exists(partial / rank_file(rank)), "output_dir: rank 0 cannot see what rank ",
                  rank, " wrote in ", partial.string(),
                  ". Checkpoints need a folder that all machines share");
  }
}

void CheckpointSaver::save(int64_t step, bool in_background) {
  const Clock::time_point start = Clock::now();
  wait();
  started_ = Clock::now();
  const Group& world = running_.world();
  // The steps since the last save may have proven it, which frees the room of the one before.
  if (world.rank() == 0) {
    prune_checkpoints(running_.job.output_dir, running_.job.checkpoint.keep,
                      last_proven_checkpoint(loop_, running_));
  }
  // Rank 0 cleared away what a crash had left when it opened the run.
  const fs::path partial = checkpoint_path(running_.job.output_dir, step).string() + ".partial";
  fs::create_directories(partial);
  require_shared_folder(partial);
  TileWriter writer = collect_tiles();
  const bool goes_on = world.min(in_background && take_snapshot(writer) ? 1 : 0) == 1;
  const bool holds_steps = goes_on && writer.reads_stores();
  // Tiles that are still on the device are written by this thread, which has that device selected.
  written_ = std::async(goes_on ? std::launch::async : std::launch::deferred,
                        [writer = std::move(writer), partial, rank = world.rank()] {
                          write_rank_file(writer, partial, rank);
                        });
  if (!goes_on) written_.get();
  if (world.rank() == 0) start_publishing(step, partial);
  if (!goes_on) return wait();
  if (holds_steps) running_.runtime.runner.hold_steps([written = written_] { written.get(); });
  log::info("the checkpoint of step ", step, " is being written, after a pause of ",
            seconds_since(start), holds_steps ? ". The next update waits for it" : "");
}

std::optional<FileSum> CheckpointSaver::await_rank(const fs::path& partial, int rank) const {
  const fs::path receipt = receipt_file(partial, rank);
  for (bool last = false; !fs::exists(receipt); last = abandoned_) {
    if (last) return std::nullopt;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  const Json sum = read_json_file(receipt);
  fs::remove(receipt);
  return FileSum{sum.at(0), sum.at(1)};
}

void CheckpointSaver::start_publishing(int64_t step, const fs::path& partial) {
  Manifest manifest{step, Resumption::notes(running_)};
  manifest.state["loop"] = loop_.state();
  std::map<std::string, const ModelSource*> sources;
  UpdateCounts applied;
  for (Role* role : loop_.trained_roles()) {
    manifest.state["roles"][role->name()] = describe(*role, running_.job);
    sources[role->name()] = &role->source();
    applied[role->name()] = role->training().optimizer().steps_taken();
  }
  published_ = std::async(std::launch::async, [=, this, written = written_]() mutable {
    const Job& job = running_.job;
    for (const auto& [role, source] : sources) {
      write_description_files(*source, running_.device_context.dtype, partial / role);
    }
    write_file(partial / "job.yaml", job.record.yaml);
    written.get();
    for (int rank = 0; rank < running_.world().size(); ++rank) {
      const std::optional<FileSum> sum = await_rank(partial, rank);
      if (!sum) return;
      manifest.files[rank_file(rank)] = *sum;
    }
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(partial)) {
      const std::string name = entry.path().lexically_relative(partial);
      if (entry.is_regular_file() && !manifest.files.contains(name)) {
        manifest.files[name] = sum_of_file(entry);
      }
    }
    manifest.write(partial);
    publish_folder(partial, checkpoint_path(job.output_dir, step));
    mark_best_checkpoint(job.output_dir, job.checkpoint);
    prune_checkpoints(job.output_dir, job.checkpoint.keep,
                      last_proven_checkpoint(job.output_dir, applied));
    log::info("saved the checkpoint of step ", step, " in ", seconds_since(started_));
  });
}

void CheckpointSaver::wait() {
  if (!written_.valid()) return;
  written_.get();
  running_.world().barrier();
  if (published_.valid()) published_.get();
  running_.world().barrier();
  running_.runtime.runner.hold_steps(nullptr);
  written_ = {};
}

bool CheckpointSaver::is_busy() {
  if (written_.valid() && !is_ready(written_)) return true;
  if (written_.valid()) written_.get();
  if (published_.valid() && is_ready(published_)) published_.get();
  return published_.valid();
}

}  // namespace ebb::detail
