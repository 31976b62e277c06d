#pragma once

#include <map>

#include "core/backing_store.h"
#include "core/files.h"
#include "model/files/low_rank_update.h"
#include "model/slice.h"

namespace ebb::detail {

/// The safetensors files of a model that a job goes on reading while it runs.
class WeightFiles {
 public:
  /// `adapter` is the folder of an adapter that is merged into them, or empty.
  WeightFiles(fs::path folder, const fs::path& adapter);

  /// Throws if a file has been written, replaced or removed since.
  void require_unchanged() const;

  const fs::path& folder() const { return folder_; }

 private:
  fs::path folder_;
  std::map<fs::path, fs::file_time_type> written_;
};

/// One frozen parameter as its model's own files hold it. It is read through the page cache, and
/// converted to the parameter's dtype and layout on the way.
class FileStore : public BackingStore {
 public:
  struct Part {
    const Slice* slice;
    Tensor whole;                    ///< The slice's whole tensor, as a view of its mapped file.
    std::optional<BlockScales> fp8;  ///< It is set if that tensor is in FP8 or MXFP4.
    std::optional<LowRankUpdate> update;
  };

  FileStore(std::shared_ptr<const WeightFiles> files, std::vector<Part> parts, at::ScalarType dtype)
      : files_(std::move(files)), parts_(std::move(parts)), dtype_(dtype) {}

  void read(Range bytes, char* buffer) const override;
  void write(Range bytes, char* buffer) const override;

 private:
  void fault_in(const Tensor& values) const;

  std::shared_ptr<const WeightFiles> files_;
  std::vector<Part> parts_;
  at::ScalarType dtype_;
};

}  // namespace ebb::detail
