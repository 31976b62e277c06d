#include "trainer/checkpoint/resume.h"

#include "core/log.h"
#include "kernels/paged_attention.h"
#include "rollout/scheduler.h"
#include "trainer/checkpoint/data_place.h"
#include "trainer/checkpoint/fingerprints.h"
#include "trainer/checkpoint/model_paths.h"
#include "trainer/checkpoint/parent_run.h"
#include "trainer/checkpoint/pinned_models.h"

namespace ebb {
namespace {

Json layout_notes(const Layout& layout) {
  return {{"ranks", layout.ranks},
          {"tensor", layout.shape.tensor},
          {"pipeline", layout.shape.pipeline},
          {"expert", layout.shape.expert},
          {"fully_sharded", layout.fully_sharded}};
}

}  // namespace

Resumption Resumption::find(const Job& job, const Group& world) {
  Resumption own = newest_of(job.output_dir, world);
  if (own.step() > 0 || job.checkpoint.resume_from.empty()) return own;
  return with_context(job.record.locate("checkpoint.resume_from"),
                      [&] { return of_parent(job, world); });
}

Resumption Resumption::of_parent(const Job& job, const Group& world) {
  fs::path folder = job.checkpoint.resume_from;
  Resumption found;
  if (fs::exists(folder / "manifest.json")) {
    found.manifest_ = Manifest::read(folder);
    found.manifest_.verify(folder, world.rank(), world.size());
  } else {
    found = newest_of(folder, world);
    require_input(found.step() > 0, folder.string(), " is no checkpoint, nor a run that has one");
    folder = checkpoint_path(folder, found.step());
  }
  found.parent_ = std::make_shared<detail::ParentRun>(fs::canonical(folder), found.manifest_, job);
  return found;
}

Resumption Resumption::newest_of(const fs::path& run, const Group& world) {
  const auto steps = world.rank() == 0 ? checkpoint_steps(run) : std::vector<int64_t>();
  for (size_t i = 0;; ++i) {
    const int64_t step = world.max(i < steps.size() ? steps[i] : 0);
    if (step == 0) {
      require_input(i == 0, "every checkpoint in ", (run / "checkpoints").string(),
                    " is damaged. Restore one, or remove that folder to start again");
      return {};
    }
    const fs::path folder = checkpoint_path(run, step);
    Resumption found;
    bool sound = true;
    try {
      found.manifest_ = Manifest::read(folder);
      found.manifest_.verify(folder, world.rank(), world.size());
    } catch (const Manifest::Damaged& damage) {
      log::error("the checkpoint of step ", step, " is damaged: ", damage.what());
      sound = false;
    }
    if (world.min(sound ? 1 : 0) == 1) return found;
  }
}

Json Resumption::notes(const RunningJob& running) {
  const RunSizes& sizes = running.runtime.sizes;
  return {{"precision", precision_name(running.device_context.dtype)},
          {"data_crc32c", running.inputs.data.fingerprint()},
          {"data_order", detail::describe_data_order(running.job, running.inputs)},
          {"fingerprints", running.inputs.fingerprints},
          {"layout", layout_notes(running.layout)},
          {"microbatch_tokens", sizes.microbatch_tokens},
          {"scoring_tokens", sizes.scoring_tokens},
          {"recompute", static_cast<int>(sizes.recompute)},
          {"max_rows", sizes.decode_rows},
          {"cache_tokens", (sizes.cache_pages - Scheduler::kScratchPages) * kPageTokens}};
}

void Resumption::resolve_models(Job& job, const Group& world) const {
  detail::ModelPaths(detail::ModelPaths::Use::kTraining,
                     step() > 0 ? manifest_.state.value("fingerprints", Json()) : Json(),
                     parent_ ? parent_->run() : fs::path())
      .resolve(job, world);
}

JobInputs Resumption::open_inputs(const Job& job, const Group& world) const {
  if (job.algorithm.is_rl()) job.record.require_secrets();
  const Json recorded = step() > 0 ? manifest_.state.value("fingerprints", Json()) : Json();
  JobInputs inputs = JobInputs::open(detail::pin_hub_models(job, recorded, world),
                                     /*for_planning=*/false, ExampleStorage::kMapped);
  if (job.evaluates) return inputs;
  if (world.rank() == 0) inputs.fingerprints = detail::fingerprint_inputs(job, inputs);
  if (parent_) {
    parent_->adopt(job, inputs);
    return inputs;
  }
  if (step() > 0) detail::restore_data_order(manifest_, inputs);
  if (world.rank() != 0) return inputs;
  if (!recorded.is_null()) {
    detail::require_same_inputs(job, inputs.fingerprints, recorded);
  } else if (step() > 0) {
    log::info("the checkpoint has no fingerprints, so its models are taken to be unchanged");
  }
  return inputs;
}

JobPlan Resumption::plan(const Job& job, const JobInputs& inputs, const Machine& machine) const {
  JobPlan fresh = JobPlan::make(job, inputs, machine);
  if (step() == 0) return fresh;
  const Json& notes = manifest_.state;
  if (notes.at("precision") != precision_name(machine.dtype)) {
    job.record.refuse("train.precision",
                      concat("the run so far was in ", notes.at("precision").get<std::string>()));
  }
  if (parent_ && !parent_->has_same_batches()) return fresh;
  if (!parent_ && notes.at("data_crc32c") != inputs.data.fingerprint()) {
    job.record.refuse(job.data.sources.empty() ? "data.train" : "data.sources",
                      "its examples are not those that the run so far has had");
  }
  if (notes.at("layout") != layout_notes(fresh.layout)) return fresh;

  Job as_before = job;
  const auto recompute = notes.at("recompute").get<Recompute>();
  const bool same_passes =
      !job.train.microbatch_tokens && job.train.recompute.value_or(recompute) == recompute;
  if (same_passes) {
    as_before.train.microbatch_tokens = notes.at("microbatch_tokens").get<int64_t>();
    as_before.train.recompute = recompute;
    as_before.train.scoring_tokens = notes.at("scoring_tokens").get<int64_t>();
  }
  // Longer validation prompts may need more.
  const int64_t cache_tokens = notes.at("cache_tokens");
  if (!job.rollout.cache_tokens && cache_tokens >= inputs.data.longest_sequence(job.rollout) - 1) {
    as_before.rollout.cache_tokens = cache_tokens;
  }
  if (job.rollout
          .plans_rows()) {  // A checkpoint without the note is from before they were planned.
    as_before.rollout.max_rows =
        std::max<int64_t>(notes.value("max_rows", job.rollout.max_rows), 1);
    as_before.rollout.max_rows_given = true;
  }
  JobPlan kept = JobPlan::make(as_before, inputs, machine);
  if (!kept.fits()) {
    log::warning(
        "the run's earlier sizes no longer fit, so it goes on with others, which round "
        "differently");
    return fresh;
  }
  return kept;
}

}  // namespace ebb
