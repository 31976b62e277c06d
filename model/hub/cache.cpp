#include "model/hub/cache.h"

#include <fstream>

#include "core/json.h"
#include "core/log.h"
#include "model/hub/file_lock.h"
#include "model/hub/partial_blob.h"

namespace ebb::hub {
namespace {

std::string folder_name(std::string model, detail::RepositoryKind kind) {
  if (const size_t slash = model.find('/'); slash != std::string::npos) {
    model.replace(slash, 1, "--");
  }
  return detail::plural_of(kind) + "--" + model;
}

bool is_commit_hash(const std::string& revision) {
  return revision.size() == 40 &&
         revision.find_first_not_of("0123456789abcdef") == std::string::npos;
}

/// A note only serves later offline runs, so a complete cache that is read-only still works.
void write_note(const fs::path& note, const std::string& text, const std::string& subject) {
  try {
    fs::create_directories(note.parent_path());
    const fs::path written = detail::private_name_beside(note);
    write_file(written, text);
    fs::rename(written, note);
  } catch (const std::runtime_error& error) {
    log::warning("cannot note ", subject, " in the cache: ", error.what());
  }
}

}  // namespace

ModelCache::ModelCache(const fs::path& root, const std::string& model, detail::RepositoryKind kind)
    : folder_(root / folder_name(model, kind)),
      locks_(root / ".locks" / folder_name(model, kind)) {}

std::optional<std::string> ModelCache::commit_of(const std::string& revision) const {
  std::string commit;
  if (is_commit_hash(revision) || (is_plain_name(revision) && fs::exists(snapshot(revision)))) {
    commit = revision;
  } else {
    std::ifstream(folder_ / "refs" / revision) >> commit;
  }
  return is_plain_name(commit) && fs::exists(snapshot(commit)) ? std::optional(commit)
                                                               : std::nullopt;
}

void ModelCache::set_commit_of(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) == commit) return;
  write_note(folder_ / "refs" / revision, commit, "the commit of " + revision);
}

std::optional<std::set<std::string>> ModelCache::listing(const std::string& commit) const {
  for (const fs::path& note :
       {folder_ / ".listings" / commit, folder_ / "trees" / (commit + ".json")}) {
    // Its objects are sorted maps, since those of `Json` take quadratic time to fill.
    const auto tree =
        nlohmann::json::parse(std::ifstream(note), nullptr, /*allow_exceptions=*/false);
    if (!tree.contains("files") || !tree.at("files").is_object()) continue;
    std::set<std::string> files;
    for (const auto& file : tree.at("files").items()) files.insert(file.key());
    return files;
  }
  return std::nullopt;
}

void ModelCache::set_listing(const std::string& commit, const std::set<std::string>& files) const {
  nlohmann::json tree = {{"files", nlohmann::json::object()}};
  for (const std::string& file : files) tree["files"][file] = nullptr;
  write_note(folder_ / ".listings" / commit, tree.dump(), "the files of " + commit);
}

fs::path ModelCache::snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

bool ModelCache::has(const std::string& commit, const std::string& file) const {
  return fs::exists(snapshot(commit) / file);
}

bool ModelCache::known_absent(const std::string& commit, const std::string& file) const {
  return fs::exists(folder_ / ".no_exist" / commit / file);
}

void ModelCache::mark_absent(const std::string& commit, const std::string& file) const {
  // The mark only helps later offline runs, so a cache that is full and read-only still works.
  std::error_code ignored;
  fs::create_directories(folder_ / ".no_exist" / commit, ignored);
  const std::ofstream mark(folder_ / ".no_exist" / commit / file);
}

void ModelCache::add(const std::string& commit, const std::string& file, const std::string& etag,
                     const std::function<void(const fs::path&)>& complete) const {
  const FileLock lock(locks_ / (etag + ".lock"), file);
  const fs::path blob = folder_ / "blobs" / etag;
  if (!fs::exists(blob)) {
    const detail::PartialBlob partial(blob);
    complete(partial.path());
    partial.publish();
  }
  if (has(commit, file)) return;
  // Renaming also replaces a link to a blob that was deleted, and never leaves the name unused.
  const fs::path link = snapshot(commit) / file;
  const fs::path made = detail::private_name_beside(link.parent_path() / "link");
  fs::create_directories(link.parent_path());
  fs::create_symlink(blob.lexically_relative(link.parent_path()), made);
  fs::rename(made, link);
}

}  // namespace ebb::hub
