#include "model/hub/cache.h"

#include <fstream>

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

}  // namespace

ModelCache::ModelCache(const fs::path& root, const std::string& model)
    : folder_(root / folder_name(model)), locks_(root / ".locks" / folder_name(model)) {}

std::optional<std::string> ModelCache::main_commit() const {
  std::string commit;
  std::ifstream(folder_ / "refs" / "main") >> commit;
  return is_plain_name(commit) ? std::optional(commit) : std::nullopt;
}

void ModelCache::set_main_commit(const std::string& commit) const {
  if (main_commit() == commit) return;
  const FileLock lock(locks_ / "main.lock", "the model");
  fs::create_directories(folder_ / "refs");
  write_file(folder_ / "refs" / "main", commit);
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
