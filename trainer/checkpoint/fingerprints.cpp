#include "trainer/checkpoint/fingerprints.h"

#include <set>

#include "core/crc32c.h"
#include "core/log.h"
#include "core/text.h"
#include "model/files/fingerprint.h"
#include "model/hub/hub.h"
#include "trainer/checkpoint/same_command.h"
#include "trainer/config/data_keys.h"

namespace ebb::detail {
namespace {

using Sums = std::map<std::string, uint32_t>;

constexpr const char* kRemedy = ". Put it back as it was, or choose another output_dir";

Json describe_model(const ModelJob& model, const ModelSource& source) {
  Json description = {{"name", model.path},
                      {"revision", model.revision.value_or("")},
                      {"crc32c", fingerprint_model(source.folder, !source.random)}};
  if (!model.adapter.empty())
    description["crc32c"]["adapter"] =
        fingerprint_file(model.adapter / "adapter_model.safetensors");
  if (is_on_hub(model.path)) description["commit"] = source.folder.filename().string();
  return description;
}

bool has_same_name(const ModelJob& model, const Json& description) {
  return description.at("name") == model.path &&
         description.at("revision") == model.revision.value_or("");
}

/// The models that the job names and uses. A role without a path is a copy of the policy.
Json describe_models(const Job& job, const JobInputs& inputs) {
  Json models = Json::object();
  for (const auto& [spec, model, source] : inputs.roles(job)) {
    if (!model->path.empty()) models[model->path_key] = describe_model(*model, *source);
  }
  return models;
}

/// Prompts keep their columns only for reward programs, which may read any of them.
Sums fingerprint_columns(const std::vector<Prompt>& prompts) {
  Sums sums;
  for (size_t i = 0; i < prompts.size(); ++i) {
    for (const auto& [name, value] : prompts[i].columns.items()) {
      if (value.is_null()) continue;  // A table has a null where JSON Lines has no key.
      const std::string cell = value.dump(-1, ' ', false, Json::error_handler_t::replace);
      sums[name] = crc32c(std::to_string(i) + ":" + cell, sums[name]);
    }
  }
  return sums;
}

/// Files that single settings name. The data files are compared by the examples that they give.
Sums fingerprint_setting_files(const Job& job) {
  Sums sums;
  for (const auto& [key, paths] : job.record.paths) {
    if (!names_data(key) && fs::is_regular_file(paths[0])) {
      sums[key] = fingerprint_file(paths[0]);
    }
  }
  return sums;
}

/// The names that have different sums in the two, or a sum in only one.
std::vector<std::string> changed_names(const Sums& now, const Sums& before) {
  std::set<std::string> names;
  for (const Sums* sums : {&now, &before}) {
    for (const auto& [name, sum] : *sums) {
      if (!now.contains(name) || !before.contains(name) || now.at(name) != before.at(name)) {
        names.insert(name);
      }
    }
  }
  return {names.begin(), names.end()};
}

/// The trained model under `key`, if a resume takes all of its weights from the checkpoint and no
/// frozen role reads the same files.
const ModelJob* replaced_by_checkpoint(const Job& job, const std::string& key) {
  const ModelJob* replaced = nullptr;
  for (const RoleSpec& role : role_specs(job)) {
    const ModelJob& model = job.model(role.name);
    const ModelJob& origin = model.path.empty() ? job.policy : model;
    if (origin.path_key != key) continue;
    if (!role.trained || job.trained_model(role.name).lora.rank > 0) return nullptr;
    replaced = &origin;
  }
  return replaced;
}

void require_same_model(const Job& job, const std::string& key, const Json& now,
                        const Json& before) {
  const std::vector<std::string> changed =
      changed_names(now.at("crc32c").get<Sums>(), before.at("crc32c").get<Sums>());
  if (changed.empty()) return;
  const auto name = now.at("name").get<std::string>();
  const ModelJob* replaced = replaced_by_checkpoint(job, key);
  if (changed == std::vector<std::string>{kWeightsFingerprint} && replaced != nullptr &&
      has_same_name(*replaced, before)) {
    log::warning(job.record.locate(key), ": the weights of ", name,
                 " have changed since the run began. It goes on with those of its checkpoint");
    return;
  }
  const bool is_reference =
      key == job.policy.path_key && job.has_reference() && job.reference.path.empty();
  job.record.refuse(key, concat(name, is_reference ? ", which is also the reference," : "",
                                " is not the model that the run so far has had: its ",
                                join(changed, " and "), " changed", kRemedy));
}

void require_same_columns(const Job& job, const Sums& now, const Sums& before) {
  std::vector<std::string> added;
  std::vector<std::string> changed;
  for (const std::string& name : changed_names(now, before)) {
    (before.contains(name) ? changed : added).push_back("'" + name + "'");
  }
  if (!changed.empty()) {
    job.record.refuse("data.train",
                      concat("its examples are not those that the run so far has had: of the "
                             "columns that a reward program gets, ",
                             join(changed), " changed", kRemedy));
  }
  if (!added.empty()) {
    log::warning(job.record.locate("data.train"),
                 ": from here on, reward programs also get the new columns ", join(added));
  }
}

}  // namespace

Json fingerprint_inputs(const Job& job, const JobInputs& inputs) {
  Sums programs;
  for (const auto& [place, file] : program_files(job)) programs[place] = fingerprint_file(file);
  return {{"models", describe_models(job, inputs)},
          {"columns", fingerprint_columns(inputs.data.train.prompts)},
          {"files", fingerprint_setting_files(job)},
          {"programs", programs}};
}

void require_same_inputs(const Job& job, const Json& now, const Json& recorded) {
  for (const auto& [key, model] : now.at("models").items()) {
    require_same_model(job, key, model, recorded.at("models").at(key));
  }
  for (const std::string& key :
       changed_names(now.at("files").get<Sums>(), recorded.at("files").get<Sums>())) {
    job.record.refuse(key, concat("the file has changed since the run began", kRemedy));
  }
  require_same_columns(job, now.at("columns").get<Sums>(), recorded.at("columns").get<Sums>());
  const Json& programs = recorded.at("programs");
  for (const auto& [place, file] : program_files(job)) {
    if (!programs.contains(place) || programs[place] == now.at("programs").at(place)) continue;
    log::warning(
        job.record.locate(place.substr(0, place.find(' '))), ": ", file.string(),
        " has changed since the checkpoint, so later rewards may differ from earlier ones");
  }
}

std::optional<std::string> recorded_commit(const ModelJob& model, const Json& recorded) {
  if (recorded.is_null() || !recorded.at("models").contains(model.path_key)) return std::nullopt;
  const Json& description = recorded["models"][model.path_key];
  if (!description.contains("commit") || !has_same_name(model, description)) return std::nullopt;
  return description["commit"].get<std::string>();
}

}  // namespace ebb::detail
