#pragma once

#include <functional>
#include <string>

#include "data/chat/jinja/value.h"

namespace ebb::jinja {

/// The state of a `for` loop, which the template sees as `loop`.
class Loop {
 public:
  /// `keep` is asked about an item as late as possible, as in Jinja: its answer may depend on
  /// what earlier iterations did.
  Loop(List candidates, std::function<bool(const Value&)> keep);

  /// Moves to the next item, if there is one.
  bool advance();
  Value item() const { return kept_[index_]; }

  /// Forgets `keep`, which a `loop` that was stored away must not call once the loop is over.
  void finish();

  /// `loop.index`, `loop.last` and so on.
  Value attribute(const std::string& name);

 private:
  bool has_item(int64_t index);
  int64_t length();

  List candidates_;
  std::function<bool(const Value&)> keep_;
  size_t examined_ = 0;
  List kept_;
  int64_t index_ = -1;
};

}  // namespace ebb::jinja
