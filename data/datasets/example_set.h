#pragma once

#include <memory>

#include "data/datasets/examples.h"

namespace ebb {

namespace detail {
class ExampleFile;
}

/// The examples of one data set. The algorithm decides which of the three kinds they are.
struct Examples {
  int64_t size() const;

  /// These work for either storage.
  Demonstration demonstration(int64_t index) const;
  Preference preference(int64_t index) const;

  std::vector<Prompt> prompts;
  std::vector<Demonstration> demonstrations;
  std::vector<Preference> preferences;
  /// If set, it holds the demonstrations or the preferences, and their list is empty.
  std::shared_ptr<const detail::ExampleFile> mapped;
  bool maps_preferences = false;
};

}  // namespace ebb
