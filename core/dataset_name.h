#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "core/files.h"

namespace ebb::detail {

constexpr std::string_view kHubScheme = "hf://";

/// A data set on the Hugging Face hub: `hf://OWNER/NAME[@REVISION][/CONFIG][:SPLIT]`, or some of
/// its files, as pandas names them: `hf://datasets/OWNER/NAME[@REVISION]/GLOB`.
struct DatasetName {
  /// An InputError says what is wrong with `text`, which starts with "hf://".
  static DatasetName parse(const std::string& text);

  /// What `parse` reads back as this name.
  std::string text() const;

  std::string repository;
  std::string revision = "main";
  std::string config;  ///< Empty for the default, and so is `split`.
  std::string split;
  std::string glob;  ///< If it is set, there is no config or split.
};

/// Whether `text` is `OWNER/NAME[@REVISION][:SPLIT]` and is unlikely to be a mistyped path: it has
/// no extension of a data file, and `base` holds nothing by the owner's name.
bool is_bare_dataset_name(const std::string& text, const fs::path& base);

}  // namespace ebb::detail
