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

  bool holds_preferences() const { return maps_preferences || !preferences.empty(); }

  /// One data set of a mix.
  struct Source {
    std::string name;
    Range range;
    std::shared_ptr<const Examples>
        examples;  ///< Prompts are moved from here to the mix's own list.
  };

  /// Makes this a mix, or extends it.
  void add_source(std::string name, Examples examples);

  /// The source that an example of a mix is from.
  const Source& source_of(int64_t index) const;

  std::vector<Prompt> prompts;
  std::vector<Demonstration> demonstrations;
  std::vector<Preference> preferences;
  /// If set, it holds the demonstrations or the preferences, and their list is empty.
  std::shared_ptr<const detail::ExampleFile> mapped;
  bool maps_preferences = false;  ///< Also set if the sources hold preferences.
  std::vector<Source> sources;    ///< It is empty unless this is a mix.
};

}  // namespace ebb
