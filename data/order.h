#pragma once

#include <optional>
#include <vector>

#include "core/random.h"

namespace ebb {

/// An endless order of examples: pass after pass over the data, each shuffled anew. The sources of
/// a mix take turns as evenly as their weights allow, and each makes its own passes.
class ExampleOrder {
 public:
  /// The examples of the sources are numbered one source after another.
  struct Source {
    int64_t count = 0;
    double weight = 1;
    std::optional<RandomKey> shuffle;  ///< Without it, every pass is in the files' order.
  };

  /// A place in the order.
  struct Place {
    int64_t position = 0;
    std::vector<int64_t> taken;  ///< How many examples each source has given. Empty is none.
  };

  ExampleOrder(int64_t count, std::optional<RandomKey> shuffle)
      : ExampleOrder({{count, 1, shuffle}}, Place()) {}

  /// The order has no positions before that of `start`.
  ExampleOrder(const std::vector<Source>& sources, Place start);

  /// An example's index, which depends on nothing but `position`.
  int64_t at(int64_t position);

  Place place_at(int64_t position);

 private:
  struct Passes : Source {
    int64_t first = 0;
    int64_t ordered_pass = -1;
    std::vector<int64_t> order;
  };

  size_t next_source() const;
  void move_to(int64_t position);

  std::vector<Passes> sources_;
  Place start_;
  Place place_;
};

}  // namespace ebb
