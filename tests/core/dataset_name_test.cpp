#include "core/dataset_name.h"

#include "tests/support/files.h"

namespace ebb::testing {
namespace {

using detail::DatasetName;

std::string parts_of(const std::string& text) {
  const DatasetName name = DatasetName::parse(text);
  return join({name.repository, name.revision, name.config, name.split, name.glob}, "|");
}

TEST(DatasetName, EachPartIsFoundAndWrittenBack) {
  for (const auto& [text, parts] : std::vector<std::pair<std::string, std::string>>{
           {"hf://a/b", "a/b|main|||"},
           {"hf://a/b/", "a/b|main|||"},
           {"hf://a/b.1:test", "a/b.1|main||test|"},
           {"hf://a/b@v1/c d:test", "a/b|v1|c d|test|"},
           {"hf://a/b@refs/pr/7/c", "a/b|refs/pr/7|c||"},
           {"hf://a/b@me%2Ffix:test", "a/b|me/fix||test|"},
           {"hf://datasets/a/b:test", "a/b|main||test|"},
           {"hf://datasets/a/b@refs/convert/parquet/c/*:x", "a/b|refs/convert/parquet|||c/*:x"}}) {
    EXPECT_EQ(parts_of(text), parts);
    EXPECT_EQ(parts_of(DatasetName::parse(text).text()), parts);
  }
}

TEST(DatasetName, AMalformedOneIsShownTheForm) {
  for (const char* text : {"hf://", "hf://gsm8k", "hf://a/", "hf:///b", "hf://a/..", "hf://a/b@",
                           "hf://a/b@..", "hf://a/b:", "hf://a/b/c/d.csv", "hf://a b/c"}) {
    EXPECT_REFUSED(DatasetName::parse(text), InputError, "write hf://OWNER/NAME");
  }
}

TEST(DatasetName, WhatMayBeAPathNeedsTheScheme) {
  const TempDir base;
  base.write("data/other", "");
  for (const char* text : {"a/b", "a/b-v0.1", "a/b@v1:test"}) {
    EXPECT_TRUE(detail::is_bare_dataset_name(text, base.path())) << text;
  }
  for (const char* text : {"b", "b:x/y", "data/b", "a/b.JSONL", "a/b.csv.gz", "a/*", "./b", "/b"}) {
    EXPECT_FALSE(detail::is_bare_dataset_name(text, base.path())) << text;
  }
}

}  // namespace
}  // namespace ebb::testing
