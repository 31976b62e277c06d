#pragma once

#include <algorithm>
#include <deque>
#include <string>
#include <vector>

#include "core/error.h"

namespace ebb::detail {

/// Things that a job or a model's config selects by name. A program adds its own before it reads a
/// job, so the registry takes no lock.
template <typename Entry>
class Registry {
 public:
  /// `kind` is the word for an entry in messages: "algorithm".
  explicit Registry(std::string kind) : kind_(std::move(kind)) {}

  void add(const std::string& name, Entry entry) {
    require(!name.empty(), "the name of a new ", kind_, " is empty");
    require(find(name) == nullptr, "the ", kind_, " '", name, "' is registered already");
    names_.push_back(name);
    entries_.push_back(std::move(entry));
  }

  /// Returns null if nothing has this name.
  const Entry* find(const std::string& name) const {
    const auto found = std::ranges::find(names_, name);
    return found == names_.end() ? nullptr : &entries_[found - names_.begin()];
  }

  /// The names in the order in which they were added.
  const std::vector<std::string>& names() const { return names_; }

 private:
  std::string kind_;
  std::vector<std::string> names_;
  std::deque<Entry> entries_;  // An entry keeps its address when others are added.
};

}  // namespace ebb::detail
