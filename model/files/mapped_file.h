#pragma once

#include <memory>
#include <string_view>

#include "core/files.h"

namespace ebb::detail {

/// A whole file, mapped read-only. Copies share the mapping, which lasts as long as any of them.
class MappedFile {
 public:
  /// An InputError names the file and the cause if it cannot be read.
  explicit MappedFile(const fs::path& file);

  char* data() const { return start_.get(); }
  std::string_view bytes() const { return {start_.get(), size_}; }

 private:
  std::shared_ptr<char> start_;
  size_t size_ = 0;
};

}  // namespace ebb::detail
