#include "tests/data/records/reading.h"

namespace ebb::testing {
namespace {

/// pyarrow wrote it with page checksums, a row group for each row, and a column for each type.
const char* const kTypesFile = "tests/data/records/types.parquet";

#ifdef EBB_PARQUET

ColumnFilter only(const std::string& wanted) {
  return [wanted](const std::string& name) { return name == wanted; };
}

bool is_good(const std::string& name) { return !name.starts_with("bad_"); }

TEST(ParquetRecords, EachTypeBecomesJson) {
  const Json expected = Json::parse(R"([
    {"text": "é😀", "large": "a", "bytes": "abc", "category": "x", "flag": true, "small": -3,
     "huge": 18446744073709551615, "real": 0.5, "price": "1.50", "day": "2024-02-29",
     "nothing": null, "turns": [{"role": "user", "content": "a"}], "grid": [[1], []],
     "pair": [1, 2], "map": {"b": 1, "a": 2}, "bad_number": null, "bad_image": null},
    {"text": null, "large": "", "bytes": null, "category": "y", "flag": false, "small": null,
     "huge": 0, "real": -2.25, "price": null, "day": null,
     "nothing": null, "turns": [null, {"role": "user", "content": null}], "grid": [[2, 3]],
     "pair": [3, 4], "map": {}, "bad_number": null, "bad_image": null}])");
  EXPECT_EQ(records_in(kTypesFile, is_good).dump(), expected.dump());
  EXPECT_EQ(records_in(TempDir().write("no_extension", read_file(kTypesFile)), is_good), expected);
}

TEST(ParquetRecords, UnwantedColumnsAreNamedButNotRead) {
  const Json records = records_in(kTypesFile, only("pair"));
  EXPECT_EQ(records.at(1).at("pair"), Json::array({3, 4}));
  EXPECT_TRUE(records.at(1).at("turns").is_null());
  const Json empty = records_in(kTypesFile, only("absent"));
  EXPECT_EQ(empty.size(), 2);
  EXPECT_EQ(empty.at(0).size(), 17);
}

TEST(ParquetRecords, WhatJsonCannotHoldIsRefusedWithRowAndColumn) {
  EXPECT_REFUSED(records_in(kTypesFile, only("bad_number")), InputError,
                 "types.parquet: row 2: 'bad_number': a number is NaN");
  EXPECT_REFUSED(records_in(kTypesFile, only("bad_image")), InputError,
                 "types.parquet: row 1: 'bad_image': not UTF-8");
}

// One row group of 40,000 equal conversations of 64 KiB, which Arrow cannot hold as one array.
TEST(ParquetRecords, ANestedColumnOfOver2GbIsReadInBatches) {
  int rows = 0;
  const auto visit = [&](const Json& record, const std::string&) {
    ASSERT_EQ(record.at("prompt").at(0).at("content"), std::string(1 << 16, 'x'));
    if (++rows == 300) throw Error("that is enough");
  };
  EXPECT_REFUSED(for_each_record("tests/data/records/huge_column.parquet", visit), Error,
                 "that is enough");
}

TEST(ParquetRecords, ADamagedFileIsRefused) {
  std::string bytes = read_file(kTypesFile);
  EXPECT_REFUSED(records_of("d.parquet", bytes.substr(0, bytes.size() / 2)), InputError,
                 "d.parquet: cannot be read as Parquet");
  bytes.at(bytes.find("abc")) = 'x';
  EXPECT_REFUSED(records_of("d.parquet", bytes), InputError, "checksum");
}

TEST(ParquetRecords, VerlsGsm8kAgreesWithTheOriginal) {
  SKIP_WITHOUT_SHARED_DIR();
  const Json verl = records_in(shared_dir() / "data/gsm8k/test.verl.parquet");
  const Json original = records_in(shared_dir() / "data/gsm8k/test.jsonl");
  ASSERT_EQ(verl.size(), 1319);
  ASSERT_EQ(original.size(), 1319);
  for (size_t row = 0; row < verl.size(); ++row) {
    std::string answer = original[row].at("answer");
    std::erase(answer, ',');
    const std::string prompt = verl[row].at("prompt").at(0).at("content");
    const std::string label = verl[row].at("reward_model").at("ground_truth");
    ASSERT_THAT(prompt, ::testing::StartsWith(original[row].at("question").get<std::string>()));
    ASSERT_THAT(answer, ::testing::EndsWith("#### " + label));
  }
}

#else

TEST(ParquetRecords, ABuildWithoutArrowSaysSo) {
  EXPECT_REFUSED(records_in(kTypesFile), InputError, "this build cannot read Parquet");
  EXPECT_REFUSED(records_of("d.arrow", ""), InputError, "this build cannot read Arrow");
  EXPECT_REFUSED(records_of("d.gz", "\x1F\x8B"), InputError, "this build cannot read compressed");
}

#endif

}  // namespace
}  // namespace ebb::testing
