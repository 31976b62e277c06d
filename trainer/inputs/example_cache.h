#pragma once

#include "data/datasets/example_file.h"

namespace ebb::detail {

/// One data set's place in the machine's cache of tokenized examples. An entry is used only while
/// the rule, the data files, the tokenizer's files and the program are as they were.
class ExampleCache {
 public:
  /// `settings` holds whatever else decides the examples, such as what `rule.check_label` checks.
  ExampleCache(const DataRule& rule, const TextEncoder& encoder, Json settings);

  /// Small data is tokenized so quickly that a cache would only be litter.
  static bool is_worthwhile(const DataRule& rule);

  /// Maps the entry, and repeats the messages of the load that made it. If there is no entry, one
  /// process calls `read` and stores the result while the others wait. If the cache cannot be
  /// written, a warning says so, the result is null, and `examples` holds what `read` gave.
  template <typename Example>
  std::shared_ptr<const ExampleFile> load(
      const std::function<std::vector<Example>(const DataRule&)>& read,
      std::vector<Example>& examples) const;

 private:
  Json file_stamps() const;
  std::shared_ptr<const ExampleFile> open() const;
  void remove_outdated() const;

  const DataRule& rule_;
  fs::path model_folder_;
  Json settings_;
  Json stamps_;
  std::string family_;  ///< Starts the names of all the entries that have these settings.
  fs::path path_;
};

}  // namespace ebb::detail
