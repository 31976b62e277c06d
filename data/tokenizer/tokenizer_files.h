#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/files.h"
#include "data/tokenizer/setting.h"

namespace ebb::tokenization {

/// A tokenizer's files, held in memory so that they can be saved after their folder is gone.
class TokenizerFiles {
 public:
  using Contents = std::map<std::string, std::string>;

  /// `folder` appears in messages only.
  TokenizerFiles(fs::path folder, Contents contents);

  /// Also reads the model's config.json, which has a say in the tokenizer's class.
  static TokenizerFiles read(const fs::path& folder);

  /// Writes all but config.json, which is the model's to write.
  void save(const fs::path& folder) const;

  const fs::path& folder() const { return folder_; }
  std::string path(const std::string& name) const { return folder_ / name; }
  bool has(const std::string& name) const { return contents_.contains(name); }
  const std::string& bytes(const std::string& name) const { return contents_.at(name); }
  void replace(const std::string& name, const std::string& bytes) { contents_[name] = bytes; }

  /// An absent file reads as an empty object.
  Setting json(const std::string& name) const;

  /// The file's lines, without their endings.
  std::vector<std::string_view> lines(const std::string& name) const;

 private:
  fs::path folder_;
  Contents contents_;
};

}  // namespace ebb::tokenization
