#include "model/files/safetensors.h"

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/json.h"
#include "model/files/mapped_file.h"
#include "model/files/safetensors_header.h"

namespace ebb {
namespace {

constexpr uint64_t kLengthBytes = 8;

const std::map<std::string, at::ScalarType>& dtypes() {
  static const std::map<std::string, at::ScalarType> kByName = {{"F64", at::kDouble},
                                                                {"F32", at::kFloat},
                                                                {"F16", at::kHalf},
                                                                {"BF16", at::kBFloat16},
                                                                {"I64", at::kLong},
                                                                {"I32", at::kInt},
                                                                {"U8", at::kByte},
                                                                {"BOOL", at::kBool},
                                                                {"I16", at::kShort},
                                                                {"I8", at::kChar},
                                                                {"F8_E4M3", at::kFloat8_e4m3fn}};
  return kByName;
}

Tensor view_entry(const SafetensorsEntry& entry, const detail::MappedFile& file) {
  const at::ScalarType dtype = dtypes().at(entry.dtype);
  char* start = file.data() + entry.offset;
  if (entry.offset % entry.element_bytes == 0) {
    return at::from_blob(start, entry.shape, [file](void*) {}, dtype);
  }
  const Tensor aligned = at::empty(entry.shape, dtype);
  std::copy_n(start, entry.bytes, static_cast<char*>(aligned.data_ptr()));
  return aligned;
}

}  // namespace

TensorMap read_safetensors(const fs::path& file) {
  const detail::MappedFile mapped(file);
  TensorMap tensors;
  for (const SafetensorsEntry& entry : read_safetensors_header(mapped.bytes(), file)) {
    tensors[entry.name] = view_entry(entry, mapped);
  }
  return tensors;
}

TensorMap read_model_tensors(const fs::path& folder) {
  if (fs::exists(folder / kSingleWeights)) return read_safetensors(folder / kSingleWeights);
  require_input(fs::exists(folder / kShardIndex), folder.string(),
                ": has no model.safetensors, nor an index of shards. Other formats are not read");
  TensorMap tensors;
  for (const std::string& shard : read_shard_names(folder)) {
    for (const auto& [name, tensor] : read_safetensors(folder / shard)) {
      require_input(tensors.emplace(name, tensor).second, folder.string(), ": tensor '", name,
                    "' is in two shards");
    }
  }
  return tensors;
}

FileSum write_safetensors(const fs::path& file, const std::vector<PromisedTensor>& tensors) {
  nlohmann::json header = {{"__metadata__", {{"format", "pt"}}}};
  int64_t offset = 0;
  for (const PromisedTensor& tensor : tensors) {
    const auto dtype =
        std::ranges::find(dtypes(), tensor.dtype, [](const auto& entry) { return entry.second; });
    require(dtype != dtypes().end(), "write_safetensors: ", tensor.name, " has dtype ",
            tensor.dtype);
    const int64_t bytes = c10::multiply_integers(tensor.shape) * dtype_bytes(tensor.dtype);
    header[tensor.name] = {{"dtype", dtype->first},
                           {"shape", tensor.shape},
                           {"data_offsets", {offset, offset + bytes}}};
    offset += bytes;
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), 8), ' ');
  const uint64_t header_bytes = text.size();

  DurableFile out(file);
  out.write({reinterpret_cast<const char*>(&header_bytes), kLengthBytes});
  out.write(text);
  for (const PromisedTensor& tensor : tensors) {
    const Tensor host = tensor.make().cpu().contiguous();
    out.write({static_cast<const char*>(host.const_data_ptr()), host.nbytes()});
  }
  return out.sync();
}

}  // namespace ebb
