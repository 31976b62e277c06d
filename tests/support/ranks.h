#pragma once

#include <functional>
#include <string>

#include "parallel/group.h"

namespace ebb::testing {

/// One of a test's ranks.
struct Rank {
  Group world;

  /// Joins the ranks that give the same name, as `member` of `size`.
  std::function<Group(const std::string& name, int member, int size)> join;
};

/// Runs `body` on `count` threads that talk through Gloo. An exception fails the test.
void on_ranks(int count, const std::function<void(const Rank&)>& body);

}  // namespace ebb::testing
