#include "data/model_file.h"

#include "core/error.h"
#include "core/text.h"

namespace ebb {
namespace {

/// A Hugging Face cache keeps a model's files as blobs/HASH, and those that its models share as
/// blobs/XX/HASH, where XX is the start of the hash.
bool is_blob(const fs::path& file) {
  const fs::path folder = file.parent_path();
  return folder.filename() == "blobs" ||
         (folder.parent_path().filename() == "blobs" &&
          folder.filename() == file.filename().string().substr(0, 2));
}

bool is_fair_target(const fs::path& target, const fs::path& link) {
  const fs::path folder = fs::canonical(fs::absolute(link).parent_path());
  return target.filename() == link.filename() || is_blob(target) ||
         *target.lexically_relative(folder).begin() != "..";
}

}  // namespace

fs::path model_file(const fs::path& folder, const std::string& name) {
  fs::path path = folder / name;
  std::error_code failure;
  const uintmax_t bytes = fs::file_size(path, failure);
  if (failure) return path;  // Whoever opens it says why it cannot be read.
  require_input(bytes <= kMaxModelFileBytes, path.string(), ": the file is over the limit of ",
                format_bytes(kMaxModelFileBytes));
  if (fs::is_symlink(path)) {
    const fs::path target = fs::canonical(path);
    require_input(is_fair_target(target, path), path.string(), ": is a link to ", target.string(),
                  ", outside the model's folder; if that is meant, put a copy in its place");
  }
  return path;
}

}  // namespace ebb
