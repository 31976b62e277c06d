#include "model/files/file_store.h"

#include <ATen/EmptyTensor.h>
#include <sys/mman.h>

#include <cerrno>

#include "core/error.h"
#include "core/host_memory.h"
#include "model/files/adapter_config.h"

namespace ebb::detail {

WeightFiles::WeightFiles(fs::path folder, const fs::path& adapter) : folder_(std::move(folder)) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    if (entry.path().extension() == ".safetensors") written_[entry] = entry.last_write_time();
  }
  if (adapter.empty()) return;
  written_[adapter / kAdapterWeights] = fs::last_write_time(adapter / kAdapterWeights);
}

void WeightFiles::require_unchanged() const {
  for (const auto& [file, time] : written_) {
    std::error_code absent;
    require(fs::last_write_time(file, absent) == time, file.string(),
            " has changed, but the job reads a frozen model from it in every step. Put it back as "
            "it was, and run the same command");
  }
}

/// A failed read of a mapped file would otherwise end the process with SIGBUS.
void FileStore::fault_in(const Tensor& values) const {
  char* start = static_cast<char*>(values.data_ptr());
  const size_t lead = reinterpret_cast<uintptr_t>(start) % host_page_bytes();
  const size_t bytes =
      at::detail::computeStorageNbytes(values.sizes(), values.strides(), values.itemsize());
  // Linux before 5.14 does not know the advice, and answers EINVAL.
  require(madvise(start - lead, lead + bytes, MADV_POPULATE_READ) == 0 || errno == EINVAL,
          "cannot read the weights in ", files_->folder().string(),
          ": the disk has failed, or a file has been cut short");
}

void FileStore::read(Range bytes, char* buffer) const {
  files_->require_unchanged();
  const Range elements{bytes.begin / dtype_bytes(dtype_), bytes.end / dtype_bytes(dtype_)};
  const Tensor target =
      at::from_blob(buffer + bytes.begin % kBlockBytes, {elements.size()}, dtype_);
  int64_t covered = 0;
  for (const Part& part : parts_) covered += part.slice->elements().intersect(elements).size();
  if (covered < elements.size()) target.zero_();  // The parameter has rows of padding.
  for (const auto& [slice, whole, fp8, update] : parts_) {
    for (const Tile& tile : slice->tiles_in(elements)) {
      fault_in(fp8 ? part_of(whole, tile.rows) : tile.of(whole));
      if (fp8) fault_in(fp8->scales);
      if (update) {
        update->merge(whole, fp8, tile, tile.in(target));
      } else if (fp8) {
        fp8->dequantize(whole, tile, tile.in(target));
      } else {
        tile.in(target).copy_(tile.of(whole));
      }
    }
  }
}

void FileStore::write(Range /*bytes*/, char* /*buffer*/) const {
  throw Error("a frozen model that is read from ", files_->folder().string(), " was written to");
}

}  // namespace ebb::detail
