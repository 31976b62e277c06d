#include <sys/stat.h>

#include "core/json.h"
#include "data/chat/chat_template.h"
#include "data/model_file.h"
#include "model/files/config_file.h"
#include "model/files/safetensors_header.h"
#include "tests/support/files.h"

namespace ebb::testing {
namespace {

std::string with_length(uint64_t length, const std::string& rest) {
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + rest;
}

/// Twelve bytes follow the header. Tensor "b" is the last four, unless `changes` say otherwise.
std::vector<SafetensorsEntry> read_header(const std::string& changes) {
  const std::string header =
      R"({"__metadata__": {}, "b": {"dtype": "F32", "shape": [], "data_offsets": [8, 12], )" +
      changes + R"(}, "a": {"dtype": "BF16", "shape": [2, 2], "data_offsets": [0, 8]}})";
  return read_safetensors_header(with_length(header.size(), header + "0123456789ab"), "w");
}

TEST(SafetensorsHeader, GivesEachTensorsPlace) {
  const std::vector<SafetensorsEntry> entries = read_header(R"("shape": [1])");
  ASSERT_EQ(entries.size(), 2);
  EXPECT_EQ(entries[0].name, "a");
  EXPECT_THAT(entries[0].shape, ::testing::ElementsAre(2, 2));
  EXPECT_EQ(entries[1].offset, entries[0].offset + 8);
  EXPECT_EQ(entries[1].bytes, 4);
}

TEST(SafetensorsHeader, RefusesTensorsThatDoNotFillTheFileExactly) {
  for (const auto& [changes, message] : std::map<std::string, std::string>{
           {R"("data_offsets": [4, 8])", "w: tensor 'b' overlaps another"},
           {R"("data_offsets": [10, 12], "dtype": "F16")", "'b' comes after a gap"},
           {R"("data_offsets": [8, 10], "dtype": "F16")", "2 bytes follow the last tensor"},
           {R"("data_offsets": [12, 16])", "lies outside the file"},
           {R"("data_offsets": [12, 8])", "lies outside the file"},
           {R"("data_offsets": [-4, 0])", "no well-formed"},
           {R"("data_offsets": [8, 12, 0])", "no well-formed"},
           {R"("shape": [1.5])", "no well-formed"},
           {R"("shape": [2])", "has 4 bytes, but its shape needs 8"},
           {R"("shape": [4611686018427387905])", "impossible shape"},
           {R"("shape": [0, 4294967296, 4294967296], "data_offsets": [8, 8])", "impossible shape"},
           {R"("dtype": "F8_E5M2")", "\"F8_E5M2\", which is not supported"}}) {
    const std::string fields = changes;
    EXPECT_REFUSED(read_header(fields), InputError, message);
  }
}

TEST(SafetensorsHeader, RefusesWhatIsNoHeader) {
  const auto read = [](const std::string& file) { read_safetensors_header(file, "w"); };
  EXPECT_REFUSED(read(""), InputError, "too short");
  EXPECT_REFUSED(read("version https://git-lfs"), InputError, "Git LFS pointer");
  EXPECT_REFUSED(read(with_length(UINT64_MAX, "{}")), InputError, "cut short");
  EXPECT_REFUSED(read(with_length(2, "[]")), InputError, "not a JSON object");
  EXPECT_REFUSED(read(with_length(999, std::string(999, '['))), InputError, "nested more than");
  std::string large = with_length(100'000'001, "");
  large.resize(100'000'009);
  EXPECT_REFUSED(read(large), InputError, "the header is over the limit");
}

TEST(ShardIndex, NamesOnlyFilesBesideIt) {
  const TempDir folder;
  const auto read = [&](const Json& shard) {
    folder.write(kShardIndex, Json{{"weight_map", {{"x", "a b"}, {"y", shard}}}}.dump());
    return read_shard_names(folder.path());
  };
  EXPECT_THAT(read("c"), ::testing::ElementsAre("a b", "c"));
  for (const Json& shard : Json{"../c", "/c", "..", "", std::string("..\0c", 4), 1}) {
    EXPECT_REFUSED(read(shard), InputError, "is not the name of a file beside the index");
  }
}

/// A copy of a tiny model in a Hugging Face cache, one of whose files each test replaces.
class ModelFolder : public ::testing::TestWithParam<const char*> {
 protected:
  ModelFolder() {
    fs::create_directories(folder);
    fs::copy(source_dir() / "configs/tiny/llama", folder);
    root.write(folder / "generation_config.json", "{}");
    root.write(folder / "merges.txt", "");
    root.write(folder / kShardIndex, R"({"weight_map": {}})");
    bytes = read_file(file);
    fs::remove(file);
  }

  void load() const {
    read_model_config(folder);
    read_shard_names(folder);
    ChatTemplate::load(folder);
    Tokenizer::load(folder);
  }

  void load_link_to(const fs::path& target) const {
    fs::remove(file);
    fs::create_symlink(root.write(target, bytes), file);
    load();
  }

  TempDir root;
  fs::path folder = root.path() / "snapshots/main";
  fs::path file = folder / GetParam();
  std::string bytes;
};

TEST_P(ModelFolder, APipeOrADeviceIsRefusedUnread) {
  ASSERT_EQ(mkfifo(file.c_str(), 0600), 0);
  EXPECT_REFUSED(load(), InputError, file.string() + ": is a pipe or a device");
  fs::remove(file);
  fs::create_symlink("/dev/zero", file);
  EXPECT_REFUSED(load(), InputError, file.string() + ": is a pipe or a device");
}

TEST_P(ModelFolder, AHugeFileIsRefusedUnread) {
  fs::resize_file(root.write(file, ""), kMaxModelFileBytes + 1);
  EXPECT_REFUSED(load(), InputError, file.string() + ": the file is over the limit");
}

TEST_P(ModelFolder, ALinkCannotBringInAPrivateFile) {
  EXPECT_NO_THROW(load_link_to("blobs/0123"));
  EXPECT_NO_THROW(load_link_to("blobs/01/0123"));
  EXPECT_REFUSED(load_link_to("blobs/keys/0123"), InputError, "outside the model's folder");
  EXPECT_NO_THROW(load_link_to(folder / "objects/0123"));
  EXPECT_NO_THROW(load_link_to(fs::path("another model") / GetParam()));
  EXPECT_REFUSED(load_link_to("token"), InputError, "outside the model's folder");
}

INSTANTIATE_TEST_SUITE_P(EachFile, ModelFolder,
                         ::testing::Values("config.json", "generation_config.json", kShardIndex,
                                           "chat_template.jinja", "tokenizer.json",
                                           "tokenizer_config.json", "merges.txt"));

}  // namespace
}  // namespace ebb::testing
