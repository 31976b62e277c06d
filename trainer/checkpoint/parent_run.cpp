#include "trainer/checkpoint/parent_run.h"

#include "core/log.h"
#include "model/files/fingerprint.h"
#include "trainer/assembly/algorithm_loop.h"
#include "trainer/checkpoint/data_place.h"
#include "trainer/checkpoint/run_files.h"
#include "trainer/checkpoint/same_job.h"

namespace ebb::detail {
namespace {

[[noreturn]] void refuse_change(const Job& job, const std::string& key, const std::string& reason) {
  job.record.refuse(
      key, concat(reason,
                  ", which checkpoint.resume_from cannot change. To start from the checkpoint's "
                  "weights alone, make it the model's path instead"));
}

const ModelJob& origin_of(const Job& job, const std::string& role) {
  return job.model(role).path.empty() ? job.policy : job.model(role);
}

}  // namespace

ParentRun::ParentRun(fs::path checkpoint, Manifest manifest, const Job& job)
    : checkpoint_(std::move(checkpoint)),
      manifest_(std::move(manifest)),
      job_(Job::read(checkpoint_ / "job.yaml")),
      changes_(changed_settings(job, job_)) {}

fs::path ParentRun::run() const { return run_of_checkpoint(checkpoint_); }

void ParentRun::require_same_state(const Job& job, const JobRole& role) const {
  const std::string& name = role.spec.name;
  const std::string key = "models." + name;
  const Json& saved = manifest_.state.at("roles").at(name);
  if (saved.at("scalar_head") != (role.spec.head == HeadKind::kScalar)) {
    refuse_change(job, "algorithm.name",
                  concat("the checkpoint's ", name, " has another kind of head"));
  }
  Json lora;
  if (const auto& own = role.source->config.lora)
    lora = {{"rank", own->rank}, {"alpha", own->alpha}, {"targets", own->targets}};
  if (lora != saved.value("lora", Json())) {
    refuse_change(job, key + ".lora",
                  saved.contains("lora") ? "the checkpoint has " + saved["lora"].dump()
                                         : "the checkpoint has no LoRA");
  }
  if (!lora.is_null() && saved.contains("base_seed") &&
      (!role.source->random || saved["base_seed"] != role.source->key.bits)) {
    refuse_change(job, "seed", "the adapters were trained on the random weights of another seed");
  }
  const auto is_int8 = [&](const Job& which) {
    return which.trained_model(name).optimizer.moments == MomentPrecision::kInt8;
  };
  if (is_int8(job) != is_int8(job_)) {
    refuse_change(job, key + ".optimizer.moments",
                  is_int8(job_) ? "the checkpoint's moments are in int8"
                                : "the checkpoint's moments are not in int8");
  }
}

/// Only rank 0 has the fingerprints, and the checkpoints of release 0.1.0 have none.
void ParentRun::compare_models(const Job& job, const JobInputs& inputs) {
  if (inputs.fingerprints.is_null() || !manifest_.state.contains("fingerprints")) return;
  const Json& before = manifest_.state["fingerprints"].at("models");
  const Json& now = inputs.fingerprints.at("models");
  for (const auto& [key, model] : now.items()) {
    if (changes_.contains(key) || !before.contains(key) ||
        before[key].at("crc32c") == model.at("crc32c"))
      continue;
    changed_files_[key] = {{"from", "its earlier files"}, {"to", "other files"}};
  }
  for (const auto& [spec, settings, source] : inputs.roles(job)) {
    if (!spec.trained || !manifest_.state.at("roles").contains(spec.name)) continue;
    const std::string& key = origin_of(job, spec.name).path_key;
    const Json& sums = now.at(key).at("crc32c");
    const Json& old_sums = before.at(origin_of(job_, spec.name).path_key).at("crc32c");
    const auto differs = [&](const char* name) {
      return sums.value(name, Json()) != old_sums.value(name, Json());
    };
    if (differs("config.json") || differs("tokenizer.json")) {
      refuse_change(job, key,
                    concat("the checkpoint's ", spec.name, " has another config or tokenizer"));
    }
    if (source->config.lora && differs(kWeightsFingerprint)) {
      refuse_change(job, key, "the checkpoint's adapters were trained on other weights");
    }
  }
}

void ParentRun::adopt(const Job& job, JobInputs& inputs) {
  Json unused = manifest_.state.at("roles");
  for (const JobRole& role : inputs.roles(job)) {
    if (!role.spec.trained) continue;
    if (unused.erase(role.spec.name) > 0) {
      require_same_state(job, role);
    } else {
      log::warning("the checkpoint has no ", role.spec.name, ", so that starts untrained");
    }
  }
  for (const auto& role : unused.items())
    log::warning("this job does not train the checkpoint's ", role.key());
  compare_models(job, inputs);
  for (const std::string& key : continue_data_order(manifest_, job_, job, inputs)) {
    log::info(key, " has other examples than before, so it starts at its beginning");
    if (!changes_.contains(key))
      changes_[key] = {{"from", "its earlier examples"}, {"to", "other examples"}};
  }
  if (inputs.steps(job) <= manifest_.step) {
    job.record.refuse(
        job.length_key(),
        concat("it counts from the start of the first run, and the checkpoint is of step ",
               manifest_.step, " already"));
  }
  if (manifest_.state.at("loop").contains(kPartialRollouts) &&
      !loop_state().contains(kPartialRollouts)) {
    log::warning(
        "the checkpoint's unfinished rollouts were made with other settings, so they are dropped");
  }
  const Json all = description().at("changes");
  for (const auto& [key, change] : all.items()) {
    log::info(key, " changes from ", change.at("from").get<std::string>(), " to ",
              change.at("to").get<std::string>());
  }
}

bool ParentRun::changes_any(const std::vector<std::string>& key_prefixes) const {
  for (const auto& change : changes_.items()) {
    if (std::ranges::any_of(key_prefixes, [&](const std::string& prefix) {
          return change.key().starts_with(prefix);
        }))
      return true;
  }
  return false;
}

bool ParentRun::has_same_batches() const {
  return !changes_any({"algorithm.name", "data.", "rollout.", "tools.", "environment.", "agent.",
                       "train.examples_per_step", "train.minibatch_samples"});
}

Json ParentRun::loop_state() const {
  const bool same_algorithm = !changes_any({"algorithm.name", "algorithm.kl_coef"});
  Json kept = Json::object();
  for (const auto& [key, value] : manifest_.state.at("loop").items()) {
    if (key == kPromptsTaken || (key == kPartialRollouts ? has_same_batches() : same_algorithm))
      kept[key] = value;
  }
  return kept;
}

bool ParentRun::changes_validation() const {
  return changes_any({"data.", "rewards.", "validation."});
}

Json ParentRun::description() const {
  Json changes = changes_;
  changes.update(changed_files_);
  return {{"run", run().empty() ? Json() : Json(run().string())},
          {"checkpoint", checkpoint_.string()},
          {"step", manifest_.step},
          {"changes", changes}};
}

}  // namespace ebb::detail
