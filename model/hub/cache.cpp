#include "model/hub/cache.h"

#include <fstream>

#include "core/log.h"
#include "model/hub/file_lock.h"
#include "model/hub/partial_blob.h"

namespace ebb::hub {
namespace {

std::string folder_name(std::string model) {
  if (const size_t slash = model.find('/'); slash != std::string::npos) {
    model.replace(slash, 1, "--");
  }
  return "models--" + model;
}

bool is_commit_hash(const std::string& revision) {
  return revision.size() == 40 &&
         revision.find_first_not_of("0123456789abcdef") == std::string::npos;
}

}  // namespace

ModelCache::ModelCache(const fs::path& root, const std::string& model)
    : folder_(root / folder_name(model)), locks_(root / ".locks" / folder_name(model)) {}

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
  const fs::path ref = folder_ / "refs" / revision;
  try {
    fs::create_directories(ref.parent_path());
    const fs::path written = detail::private_name_beside(ref);
    write_file(written, commit);
    fs::rename(written, ref);
  } catch (const std::runtime_error& error) {
    // The ref only serves later offline runs, so a complete cache that is read-only still works.
    log::warning("cannot note the commit of ", revision, " in the cache: ", error.what());
  }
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
  fs::create_symlink(fs::path("../../blobs") / etag, made);
  fs::rename(made, link);
}

}  // namespace ebb::hub
