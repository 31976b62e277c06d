#include "trainer/checkpoint/same_job.h"

#include <algorithm>
#include <set>

#include "model/files/fingerprint.h"
#include "model/hub/locate_data.h"
#include "trainer/checkpoint/manifest.h"
#include "trainer/checkpoint/run_files.h"
#include "trainer/checkpoint/same_command.h"
#include "trainer/config/data_keys.h"

namespace ebb {
namespace {

using Paths = std::vector<fs::path>;

bool may_differ(const std::string& key) {
  static const std::set<std::string> kSections = {"output_dir", "device",     "memory",  "parallel",
                                                  "checkpoint", "validation", "trackers"};
  static const std::set<std::string> kLeaves = {
      "steps", "data_epochs", "microbatch_tokens", "recompute", "logged_samples", "export",
      "export_shard_size", "peak_tflops", "profile_step", "timeline", "tensorboard", "max_rows",
      "cache_tokens", "cache", "validation", "merge", "free_memory", "offload_weights",
      "offload_main_weights", "offload_optimizer_states", "free_grad_buffers", "url",
      "timeout_seconds", "retries", "batch_size", "workers", "folder", "on_error",
      "max_skipped_updates", "interpreter", "api_key", "host", "concurrency", "start_seconds",
      "headers", "openenv",
      // `auto` and its value are the same. A checkpoint says which it was.
      "precision"};
  return kSections.contains(key.substr(0, key.find('.'))) ||
         kLeaves.contains(key.substr(key.rfind('.') + 1));
}

bool is_command(const std::string& key) {
  return key.ends_with(".command") || key.ends_with(".mcp");
}

/// The state of the checkpoint that `job` will go on from. It is null if the run has none, or is
/// finished and gets no further steps.
Json state_to_resume(const Job& job, const Job& earlier) {
  if (job.train.steps <= earlier.train.steps &&
      job.train.data_epochs <= earlier.train.data_epochs &&
      fs::exists(job.output_dir / detail::kFinishedFile)) {
    return {};
  }
  for (const int64_t step : checkpoint_steps(job.output_dir)) {
    try {
      return Manifest::read(checkpoint_path(job.output_dir, step)).state;
    } catch (const Manifest::Damaged&) {
      continue;  // The resume reports it, and takes the one before.
    }
  }
  return {};
}

/// The fingerprints of a model's folder or of some files. Unset if they cannot be read.
std::optional<Json> contents_of(const Paths& paths) {
  try {
    Json contents = Json::array();
    for (const fs::path& path : detail::locate_data(paths, "train")) {
      contents.push_back(fs::is_directory(path)
                             ? Json(detail::fingerprint_model(path, /*with_weights=*/true))
                             : Json(detail::fingerprint_file(path)));
    }
    return contents;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

/// Compares inputs that no checkpoint describes. If the earlier ones are gone, all that is left to
/// compare is their names.
bool same_inputs(const Paths& now, const Paths& before) {
  if (now[0].is_relative() || before[0].is_relative()) return false;  // A Hugging Face name.
  if (const auto contents = contents_of(before)) return contents == contents_of(now);
  return std::ranges::equal(now, before, {}, &fs::path::filename, &fs::path::filename);
}

/// Whether a setting that is spelled differently in the two jobs may still mean the same.
bool may_mean_the_same(const Job& job, const Job& earlier, const std::string& key) {
  if (is_command(key)) {
    return detail::same_command(job, earlier, key.substr(0, key.rfind('.')));
  }
  if (key.ends_with(".python") || key.ends_with(".verl")) {
    return detail::same_python_function(job, earlier, key.substr(0, key.rfind('.')));
  }
  if (key.ends_with(".revision")) return !state_to_resume(job, earlier).is_null();
  if (!job.record.paths.contains(key) || !earlier.record.paths.contains(key)) return false;
  // A resume compares the inputs with the checkpoint's fingerprints once it has opened them.
  return state_to_resume(job, earlier)
             .contains(detail::names_training_data(key) ? "data_crc32c" : "fingerprints") ||
         same_inputs(job.record.paths.at(key), earlier.record.paths.at(key));
}

std::string value_in(const Job& job, const std::string& key) {
  const auto found = job.record.values.find(key);
  return found == job.record.values.end() ? "nothing" : found->second;
}

/// A run that has begun needs its parent no more, so that may have moved or be left out.
bool has_other_parent(const Job& job, const Job& earlier) {
  const fs::path& now = job.checkpoint.resume_from;
  const fs::path& before = earlier.checkpoint.resume_from;
  if (now.empty() || now == before) return false;
  // The link `best` leads to another checkpoint once the parent has bettered it.
  const fs::path run = detail::run_of_checkpoint(now);
  const bool may_be_link = !run.empty() && run == detail::run_of_checkpoint(before) &&
                           fs::weakly_canonical(run / "best") == now;
  return !may_be_link && (before.empty() || fs::exists(before));
}

}  // namespace

Json detail::changed_settings(const Job& job, const Job& earlier) {
  Json changes = Json::object();
  for (const Job* source : {&job, &earlier}) {
    for (const std::string& key : source->record.keys) {
      const std::string before = value_in(earlier, key);
      const std::string now = value_in(job, key);
      const auto is_unset = [](const std::string& value) {
        return value == "null" || value == "nothing";
      };
      if (now == before || (is_unset(now) && is_unset(before)) || key == "output_dir" ||
          key == "checkpoint.resume_from")
        continue;
      // What release 0.1.0 saved under these keys holds its secrets.
      const bool is_secret = (is_command(key) || key.ends_with(".url")) && !is_unset(before);
      changes[key] = {{"from", is_secret ? "another" : before}, {"to", now}};
    }
  }
  return changes;
}

void require_same_job(const Job& job, const Job& earlier) {
  if (has_other_parent(job, earlier)) {
    job.record.refuse("checkpoint.resume_from",
                      concat(job.output_dir.string(),
                             " holds a run that did not start from there. Nothing is overwritten: "
                             "choose another output_dir"));
  }
  std::set<std::string> compared;
  for (const Job* source : {&job, &earlier}) {
    for (const std::string& key : source->record.keys) {
      if (!compared.insert(key).second || may_differ(key) ||
          value_in(job, key) == value_in(earlier, key) || may_mean_the_same(job, earlier, key)) {
        continue;
      }
      // A command that release 0.1.0 saved holds its secrets.
      const std::string before = is_command(key) ? "another command" : value_in(earlier, key);
      job.record.refuse(
          key, concat(job.output_dir.string(), " holds another job, which has ", before,
                      " where this has ", value_in(job, key),
                      ". Nothing is overwritten: set it as it was, or choose another output_dir. "
                      "With checkpoint.resume_from=",
                      job.output_dir.string(), ", that new run goes on from this one"));
    }
  }
}

}  // namespace ebb
