#include "model/files/fingerprint.h"

#include "core/json.h"
#include "tests/support/files.h"

namespace ebb::testing {
namespace {

/// Writes a safetensors file of zeros, which takes no room on disk. Returns where its values start.
size_t write_zeros(const fs::path& file, const std::vector<std::string>& names, size_t each) {
  Json header;
  size_t end = 0;
  for (const std::string& name : names) {
    header[name] = {
        {"dtype", "U8"}, {"shape", Json::array({each})}, {"data_offsets", {end, end + each}}};
    end += each;
  }
  const std::string text = header.dump();
  const uint64_t length = text.size();
  write_file(file, std::string(reinterpret_cast<const char*>(&length), 8) + text);
  fs::resize_file(file, 8 + length + end);
  return 8 + length;
}

void overwrite(const fs::path& file, size_t offset, const std::string& bytes) {
  std::fstream(file, std::ios::in | std::ios::out | std::ios::binary).seekp(offset) << bytes;
}

uint32_t weights_of(const TempDir& folder) {
  return detail::fingerprint_model(folder.path(), true).at(detail::kWeightsFingerprint);
}

TEST(Fingerprint, OfASmallModelCoversEveryByteButNotItsSharding) {
  const TempDir whole;
  const TempDir sharded;
  const fs::path file = whole.path() / "model.safetensors";
  const size_t start = write_zeros(file, {"b", "a"}, 1 << 20);
  write_zeros(sharded.path() / "1", {"a"}, 1 << 20);
  write_zeros(sharded.path() / "2", {"b"}, 1 << 20);
  sharded.write("model.safetensors.index.json", R"({"weight_map": {"a": "1", "b": "2"}})");
  EXPECT_EQ(weights_of(whole), weights_of(sharded));
  overwrite(file, start + 777'777, "x");
  EXPECT_NE(weights_of(whole), weights_of(sharded));
}

TEST(Fingerprint, OfALargeModelSamplesEveryTensor) {
  constexpr size_t kTensorBytes = 100'000'000;
  const TempDir folder;
  const fs::path file = folder.path() / "model.safetensors";
  std::vector<std::string> names(20);
  for (size_t i = 0; i < names.size(); ++i) names[i] = concat("layer.", i);
  const size_t start = write_zeros(file, names, kTensorBytes);
  const uint32_t before = weights_of(folder);
  overwrite(file, start + 7 * kTensorBytes + 20'000, "x");
  EXPECT_EQ(weights_of(folder), before) << "the bytes between two pieces were read";
  overwrite(file, start + 13 * kTensorBytes + kTensorBytes / 2,
            std::string(kTensorBytes / 100, 'x'));
  EXPECT_NE(weights_of(folder), before);
}

TEST(Fingerprint, OfAConfigFollowsItsValuesAndNotItsLayout) {
  const TempDir folder;
  const auto of = [&](const std::string& config) {
    folder.write("config.json", config);
    return detail::fingerprint_model(folder.path(), true);
  };
  const auto first = of(R"({"a": 1, "b": 2, "transformers_version": "4"})");
  EXPECT_EQ(of("{\n\"b\":2,\n\"a\":1}\n"), first);
  EXPECT_NE(of(R"({"a": 1, "b": 3})"), first);
}

}  // namespace
}  // namespace ebb::testing
