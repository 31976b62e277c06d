#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "model/hub/checksum.h"
#include "model/hub/http.h"
#include "model/hub/repository.h"

namespace ebb::hub {

struct Revision {
  std::string commit;
  std::set<std::string> files;
};

struct RemoteFile {
  std::string name;
  std::string path;  ///< Relative to the endpoint.
  std::string etag;
  int64_t size = 0;
  std::optional<Checksum> checksum;
};

/// The repository of one model or data set on the hub. A refusal by the hub is an InputError. A
/// failure of the network is retried a few times, and then is a NetworkError.
class RemoteModel {
 public:
  RemoteModel(const Settings& settings, std::string model,
              detail::RepositoryKind kind = detail::RepositoryKind::kModel);

  /// The commit and the files that a branch, a tag or a commit stands for. A caller that can do
  /// without them need not wait for retries.
  Revision resolve(const std::string& revision, bool retry);

  Revision latest(bool retry) { return resolve("main", retry); }

  /// All the commit's files, asked for page by page. Those of `resolve` may be only a part.
  std::set<std::string> list_files(const std::string& commit);

  RemoteFile describe(const std::string& commit, const std::string& file);

  /// Brings `target` to the file's full size, going on from the bytes that it already holds, and
  /// verifies it.
  void download(const RemoteFile& file, const fs::path& target);

 private:
  Reply get_listing(const std::string& path, std::string& body);
  bool is_model() const { return kind_ == detail::RepositoryKind::kModel; }

  /// The path of the repository's page, below which its files are.
  std::string page() const { return (is_model() ? "/" : "/datasets/") + model_; }

  void download_with_retries(const RemoteFile& file, const fs::path& target);
  void download_rest(const RemoteFile& file, const fs::path& target);
  void check_access(const Reply& reply) const;

  Http http_;
  std::string model_;
  std::string endpoint_;
  bool has_token_;
  bool shows_progress_;
  detail::RepositoryKind kind_;
};

}  // namespace ebb::hub
