#pragma once

#include <span>

#include "data/datasets/examples.h"

namespace ebb::detail {

/// Tokenized examples in a file that is mapped into memory, so that all the processes of a machine
/// share one copy. The format is private to one build of Ebb on one kind of machine.
class ExampleFile {
 public:
  /// Writes the examples, and `notes`, which may be any value. The file appears whole or not at
  /// all.
  template <typename Example>
  static void write(const fs::path& path, const std::vector<Example>& examples, const Json& notes);

  /// Maps the file and checks its checksum. Throws an Error if it is unreadable or damaged.
  explicit ExampleFile(const fs::path& path);
  ExampleFile(const ExampleFile&) = delete;
  ExampleFile& operator=(const ExampleFile&) = delete;

  /// Deletes the file unless some process has it mapped. On a network file system, deleting it
  /// would crash that process.
  static void remove_if_unused(const fs::path& path);

  int64_t size() const { return std::ssize(fields_) / kFieldsPerExample; }
  const Json& notes() const { return notes_; }

  /// Copies one example. `Example` must be the type that the file was written with.
  template <typename Example>
  Example at(int64_t index) const;

 private:
  static constexpr int64_t kFieldsPerExample = 3;

  template <typename Element>
  std::vector<Element> field(int64_t index, int64_t field) const;

  std::shared_ptr<const char> bytes_;
  std::span<const Range> fields_;  ///< Where each field of each example is in `bytes_`.
  Json notes_;
};

}  // namespace ebb::detail
