#include "model/hub/hub.h"

#include <algorithm>
#include <iomanip>
#include <set>
#include <vector>

#include "core/log.h"
#include "core/text.h"
#include "model/files/adapter_config.h"
#include "model/files/description_files.h"
#include "model/files/safetensors_header.h"
#include "model/hub/cache.h"
#include "model/hub/failures.h"
#include "model/hub/remote_model.h"

namespace ebb {
namespace {

using detail::kModelDescriptionFiles;

/// Finds one revision of a named model, in the cache and on the hub.
class Locator {
 public:
  Locator(const std::string& model, std::string revision, ModelFiles wanted,
          const hub::Settings& settings)
      : model_(model),
        revision_(std::move(revision)),
        wanted_(wanted),
        settings_(settings),
        cache_(settings.cache, model) {}

  fs::path locate() const {
    if (settings_.offline) return use_cache("HF_HUB_OFFLINE is set", "unset it");
    const auto cached = cache_.commit_of(revision_);
    const bool complete = cached && missing_files(*cached).empty();
    // A commit never changes, so the hub has nothing to add to a copy of all its files.
    if (complete && cached == revision_ &&
        std::ranges::all_of(kModelDescriptionFiles,
                            [&](const char* file) { return settled(*cached, file); })) {
      return cache_.snapshot(*cached);
    }

    std::optional<hub::Revision> revision;
    try {
      revision = ask_hub(complete);
      hub::RemoteModel remote(settings_, model_);
      return fetch_revision(remote, *revision);
    } catch (const detail::HubAccessError&) {
      if (!complete) throw;
      return fall_back(
          concat(settings_.endpoint, " refuses access to ", model_, " (check HF_TOKEN)"));
    } catch (const hub::NetworkError& error) {
      require(!revision || (complete && cached == revision->commit), "the download of ", model_,
              " failed: ", error.what(), "; check the connection, and run again to resume it");
      return fall_back(concat(settings_.endpoint, " cannot be reached (", error.what(), ")"));
    }
  }

 private:
  /// With a complete copy at hand, the hub gets one short attempt.
  hub::Revision ask_hub(bool has_copy) const {
    hub::Settings settings = settings_;
    settings.stall_seconds =
        std::max(settings.metadata_seconds, has_copy ? 0 : settings.stall_seconds);
    return hub::RemoteModel(settings, model_).resolve(revision_, /*retry=*/!has_copy);
  }

  fs::path fall_back(const std::string& cause) const {
    fs::path folder = use_cache(cause, "check the connection");
    log::warning(cause, "; using the cached copy of ", model_);
    return folder;
  }

  fs::path fetch_revision(hub::RemoteModel& remote, const hub::Revision& revision) const {
    const std::string& commit = revision.commit;
    const auto listed = [&](const std::string& file) { return revision.files.contains(file); };
    const auto fetch = [&](const std::string& name) {
      if (cache_.has(commit, name)) return;
      const hub::RemoteFile file = remote.describe(commit, name);
      cache_.add(commit, name, file.etag, [&](const fs::path& to) { remote.download(file, to); });
    };
    const bool has_weights = listed(kSingleWeights) || listed(kShardIndex);
    const bool is_adapter = !has_weights && listed(detail::kAdapterConfig);
    require_input(wanted_ != ModelFiles::kAll || has_weights || is_adapter, model_,
                  " has no safetensors weights (", kSingleWeights, " or ", kShardIndex,
                  "); load it in transformers, call save_pretrained, and give that folder");
    require_input(is_adapter || std::ranges::any_of(kModelDescriptionFiles, listed), model_,
                  " has no config.json or tokenizer at its top level; name a transformers model");

    for (const char* file : kModelDescriptionFiles) {
      listed(file) ? fetch(file) : cache_.mark_absent(commit, file);
    }
    for (const char* file : detail::kProcessorFiles) {
      if (listed(file)) fetch(file);
    }
    if (is_adapter) {
      for (const char* file : {detail::kAdapterWeights, detail::kAdapterConfig}) {
        listed(file) ? fetch(file) : cache_.mark_absent(commit, file);
      }
    } else if (wanted_ == ModelFiles::kAll && listed(kSingleWeights)) {
      fetch(kSingleWeights);
    } else if (wanted_ == ModelFiles::kAll) {
      cache_.mark_absent(commit, kSingleWeights);
      fetch(kShardIndex);
      for (const std::string& shard : read_shard_names(cache_.snapshot(commit))) {
        require_input(hub::is_plain_name(shard), model_, ": ", kShardIndex, " names ",
                      std::quoted(shard), ", which is not a plain name");
        require_input(listed(shard), model_, ": ", kShardIndex, " names ", shard,
                      ", which the repository lacks");
        fetch(shard);
      }
    }
    // Last, so that an interrupted update leaves the older commit in use offline.
    cache_.set_commit_of(revision_, commit);
    return cache_.snapshot(commit);
  }

  fs::path use_cache(const std::string& cause, const std::string& remedy) const {
    const auto commit = cache_.commit_of(revision_);
    require_input(commit.has_value(), "'", model_, "' is not a folder, no such model is cached",
                  revision_ == "main" ? "" : " at revision " + revision_, " in ",
                  settings_.cache.string(), ", and ", cause, ": ", remedy, ", or give a folder");
    const std::vector<std::string> missing = missing_files(*commit);
    require_input(missing.empty(), "the cached copy of ", model_, " lacks ", join(missing),
                  ", and ", cause, ": ", remedy, ", or give a folder");
    for (const char* file : {"generation_config.json", "chat_template.jinja"}) {
      if (!settled(*commit, file)) {
        log::warning("the cache does not say whether ", model_, " has a ", file, "; assuming not");
      }
    }
    return cache_.snapshot(*commit);
  }

  /// What the cache lacks. Python fetches only the files that it opens, so this asks for those
  /// that nothing can do without, not for all.
  std::vector<std::string> missing_files(const std::string& commit) const {
    const auto has = [&](const std::string& file) { return cache_.has(commit, file); };
    if (detail::holds_adapter(cache_.snapshot(commit))) {
      if (settled(commit, detail::kAdapterWeights)) return {};
      return {detail::kAdapterWeights};
    }
    std::vector<std::string> needed = {"config.json", "tokenizer_config.json"};
    if (!has("tokenizer.json") && !has("vocab.txt")) {
      needed.emplace_back(has("vocab.json") ? "merges.txt" : "tokenizer.json");
    }
    std::erase_if(needed, [&](const std::string& file) { return settled(commit, file); });

    if (wanted_ == ModelFiles::kDescription || has(kSingleWeights)) return needed;
    const std::set<std::string> weights = has(kShardIndex)
                                              ? read_shard_names(cache_.snapshot(commit))
                                              : std::set<std::string>{kSingleWeights};
    for (const std::string& file : weights) {
      if (!has(file)) needed.push_back(file);
    }
    return needed;
  }

  /// Whether the hub would have nothing to add about this file.
  bool settled(const std::string& commit, const std::string& file) const {
    return cache_.has(commit, file) || cache_.known_absent(commit, file);
  }

  std::string model_;
  std::string revision_;
  ModelFiles wanted_;
  hub::Settings settings_;
  hub::ModelCache cache_;
};

}  // namespace

fs::path locate_model(const std::string& model, ModelFiles wanted,
                      const std::optional<std::string>& revision) {
  std::error_code ignored;
  if (fs::is_directory(model, ignored)) return model;
  require_input(!fs::exists(model, ignored), "'", model,
                "' is a file; give the folder that holds the model's config.json");
  require_input(is_hub_name(model), "'", model,
                "' is neither a folder nor a Hugging Face name such as distilbert/distilgpt2");
  const std::string name = revision.value_or("main");
  require_input(is_hub_revision(name), "'", name, "' is not a branch, a tag or a commit");
  try {
    return Locator(model, name, wanted, hub::Settings::from_environment()).locate();
  } catch (const fs::filesystem_error& error) {
    detail::throw_cache_error(error);
  }
}

bool is_on_hub(const std::string& model) {
  std::error_code ignored;
  return is_hub_name(model) && !fs::exists(model, ignored);
}

}  // namespace ebb
