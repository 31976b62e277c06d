#pragma once

#include <memory>

#include "parallel/group.h"

namespace ebb::detail {

/// A fake process group, for planning. It can be split as a real one can, but it moves no data. It
/// counts the communicators that a real rank would have made for the same splits.
class FakeWorld {
 public:
  FakeWorld(int rank, int size);

  const Group& group() const { return group_; }

  /// Includes the world's own. A group of one rank has none.
  int communicators() const { return *communicators_; }

 private:
  std::shared_ptr<int> communicators_ = std::make_shared<int>(0);
  Group group_;
};

}  // namespace ebb::detail
