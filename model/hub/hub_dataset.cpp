#include "model/hub/hub_dataset.h"

#include <algorithm>
#include <iomanip>

#include "core/log.h"
#include "model/hub/cache.h"
#include "model/hub/dataset_card.h"
#include "model/hub/dataset_split.h"
#include "model/hub/failures.h"
#include "model/hub/remote_model.h"

namespace ebb::detail {
namespace {

/// The hub's description of a revision may leave out files of a repository with more than this.
constexpr size_t kMaxDescribedFiles = 1000;

/// Whether a name that the hub gave stays inside the snapshot.
bool is_inner_path(const std::string& file) {
  const fs::path path = file;
  return path.is_relative() && path.has_filename() && file.find('\0') == std::string::npos &&
         std::ranges::none_of(path, [](const fs::path& part) { return part == ".."; });
}

/// A file such as train-00001-of-00004.parquet says how many there must be.
void require_all_shards(const std::vector<std::string>& files) {
  for (const std::string& file : files) {
    const size_t at = file.rfind("-of-");
    const size_t count = at == std::string::npos ? 0 : std::strtoul(&file[at + 4], nullptr, 10);
    require_input(count <= files.size(), "the cache has only ", files.size(), " of its ", count,
                  " shards");
  }
}

class DatasetLocator {
 public:
  DatasetLocator(DatasetName name, std::string default_split)
      : name_(std::move(name)),
        default_split_(std::move(default_split)),
        cache_(settings_.cache, name_.repository, RepositoryKind::kDataset) {}

  HubDataset locate() const { return announce(choose()); }

 private:
  /// The name of the result has the commit for its revision.
  DatasetSplit choose() const {
    if (settings_.offline) return use_cache("HF_HUB_OFFLINE is set", "unset it");
    const std::optional<DatasetSplit> copy = complete_copy();
    if (copy && copy->name.revision == name_.revision) return *copy;  // A commit never changes.

    std::optional<hub::Revision> revision;
    try {
      revision = ask_hub(copy.has_value());
      return fetch(*revision);
    } catch (const HubAccessError&) {
      if (!copy) throw;
      return fall_back(settings_.endpoint + " refuses access (check HF_TOKEN)");
    } catch (const hub::NetworkError& error) {
      require(!revision, "the download of ", name_.text(), " failed: ", error.what(),
              "; check the connection, and run again to resume it");
      return fall_back(concat(settings_.endpoint, " cannot be reached (", error.what(), ")"));
    }
  }

  hub::Revision ask_hub(bool has_copy) const {
    hub::Settings settings = settings_;
    if (has_copy) settings.stall_seconds = settings.metadata_seconds;
    return hub::RemoteModel(settings, name_.repository, RepositoryKind::kDataset)
        .resolve(name_.revision, /*retry=*/!has_copy);
  }

  DatasetSplit fetch(const hub::Revision& revision) const {
    const std::string& commit = revision.commit;
    hub::RemoteModel remote(settings_, name_.repository, RepositoryKind::kDataset);
    const auto download = [&](const std::string& name) {
      require_input(is_inner_path(name), "the hub lists ", std::quoted(name),
                    ", which is not a path inside the repository");
      if (cache_.has(commit, name)) return;
      const hub::RemoteFile file = remote.describe(commit, name);
      cache_.add(commit, name, file.etag, [&](const fs::path& to) { remote.download(file, to); });
    };
    auto files = cache_.listing(commit);
    if (!files) {
      const bool is_whole = !revision.files.empty() && revision.files.size() < kMaxDescribedFiles;
      files = is_whole ? revision.files : remote.list_files(commit);
      cache_.set_listing(commit, *files);
    }
    std::ranges::for_each(cards_among(*files), download);
    DatasetSplit split = choose_at(commit, *files);
    std::ranges::for_each(split.files, download);
    // Last, so that an interrupted update leaves the older commit in use offline.
    cache_.set_commit_of(name_.revision, commit);
    return split;
  }

  std::vector<std::string> cards_among(const std::set<std::string>& files) const {
    std::vector<std::string> cards;
    for (const char* card : {kDatasetCard, kDatasetYaml}) {
      if (name_.glob.empty() && files.contains(card)) cards.emplace_back(card);
    }
    return cards;
  }

  DatasetSplit choose_at(const std::string& commit, const std::set<std::string>& files) const {
    DatasetSplit split = choose_split(name_, default_split_, files, cache_.snapshot(commit));
    split.name.revision = commit;
    return split;
  }

  /// The split as the cache has it. An InputError says what the cache lacks.
  DatasetSplit cached_split(const std::string& commit, const std::set<std::string>& files) const {
    const auto require_cached = [&](const std::string& file) {
      require_input(is_inner_path(file) && cache_.has(commit, file), "the cache lacks ", file);
    };
    std::ranges::for_each(cards_among(files), require_cached);
    DatasetSplit split = choose_at(commit, files);
    std::ranges::for_each(split.files, require_cached);
    return split;
  }

  std::optional<DatasetSplit> complete_copy() const {
    const auto commit = cache_.commit_of(name_.revision);
    const auto files = commit ? cache_.listing(*commit) : std::nullopt;
    try {
      if (files) return cached_split(*commit, *files);
    } catch (const InputError&) {
      return std::nullopt;  // The hub may have what is missing.
    }
    return std::nullopt;
  }

  /// `load_dataset` leaves files in the cache, but no list of those that it did not need.
  DatasetSplit unlisted_split(const std::string& commit) const {
    const fs::path snapshot = cache_.snapshot(commit);
    std::set<std::string> files;
    for (const fs::path& file : fs::recursive_directory_iterator(snapshot)) {
      if (!fs::is_directory(file)) files.insert(file.lexically_relative(snapshot));
    }
    if (!cache_.known_absent(commit, kDatasetCard)) files.insert(kDatasetCard);
    DatasetSplit split = cached_split(commit, files);
    if (name_.glob.empty()) require_all_shards(split.files);
    split.warnings.emplace_back(
        "the cache does not list the data set's files; assuming that it has all of this split");
    return split;
  }

  DatasetSplit use_cache(const std::string& cause, const std::string& remedy) const {
    try {
      const auto commit = cache_.commit_of(name_.revision);
      require_input(commit.has_value(), "no such data set is cached in ", settings_.cache.string());
      const auto files = cache_.listing(*commit);
      return files ? cached_split(*commit, *files) : unlisted_split(*commit);
    } catch (const InputError& error) {
      throw InputError(error.what(), ". Only the cache was searched, since ", cause, ": ", remedy,
                       ", or name local files");
    }
  }

  DatasetSplit fall_back(const std::string& cause) const {
    DatasetSplit split = use_cache(cause, "check the connection");
    split.warnings.push_back(cause + "; using the cached copy");
    return split;
  }

  HubDataset announce(const DatasetSplit& split) const {
    for (const std::string& warning : split.warnings) log::warning(name_.text(), ": ", warning);
    log::info("taking ", split.name.text(), ", in ", split.files.size(),
              split.files.size() == 1 ? " file" : " files");
    HubDataset found{.pinned = split.name};
    for (const std::string& file : split.files) {
      found.files.push_back(cache_.snapshot(split.name.revision) / file);
    }
    return found;
  }

  DatasetName name_;
  std::string default_split_;
  hub::Settings settings_ = hub::Settings::from_environment();
  hub::ModelCache cache_;
};

}  // namespace

HubDataset locate_hub_dataset(const DatasetName& name, const std::string& default_split) {
  try {
    return with_context(name.text(), [&] { return DatasetLocator(name, default_split).locate(); });
  } catch (const fs::filesystem_error& error) {
    throw_cache_error(error);
  }
}

}  // namespace ebb::detail
