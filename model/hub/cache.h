#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>

#include "core/files.h"
#include "core/hub_names.h"
#include "model/hub/repository.h"

namespace ebb::hub {

/// One model's part of the cache, laid out as `huggingface_hub` lays it out:
///
///     models--owner--name/blobs/ETAG              a file's bytes
///                         snapshots/COMMIT/FILE   a link to its blob
///                         .no_exist/COMMIT/FILE   the commit has no such file
///                         refs/BRANCH             the commit that was last fetched
///     .locks/models--owner--name/ETAG.lock
///
/// A data set's part is the same under `datasets--owner--name`. There Ebb adds `.listings/COMMIT`,
/// the names of all the commit's files, since its splits depend on them.
class ModelCache {
 public:
  ModelCache(const fs::path& root, const std::string& model,
             detail::RepositoryKind kind = detail::RepositoryKind::kModel);

  /// The commit that a branch or a tag was at when it was last fetched. A commit stands for itself.
  std::optional<std::string> commit_of(const std::string& revision) const;
  void set_commit_of(const std::string& revision, const std::string& commit) const;

  std::optional<std::string> main_commit() const { return commit_of("main"); }
  void set_main_commit(const std::string& commit) const { set_commit_of("main", commit); }

  fs::path snapshot(const std::string& commit) const;
  bool has(const std::string& commit, const std::string& file) const;

  bool known_absent(const std::string& commit, const std::string& file) const;
  void mark_absent(const std::string& commit, const std::string& file) const;

  /// All the files that the commit has on the hub, if Ebb or `huggingface_hub` has noted them.
  std::optional<std::set<std::string>> listing(const std::string& commit) const;
  void set_listing(const std::string& commit, const std::set<std::string>& files) const;

  /// Puts a file into a snapshot. Unless its blob is there already, `complete` is called, under
  /// the blob's lock, with a path that may hold the start of the file from an earlier attempt.
  /// The cache stays sound where locks keep nobody out.
  void add(const std::string& commit, const std::string& file, const std::string& etag,
           const std::function<void(const fs::path&)>& complete) const;

 private:
  fs::path folder_;
  fs::path locks_;
};

}  // namespace ebb::hub
