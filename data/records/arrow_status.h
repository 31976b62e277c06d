#pragma once

#include <string>
#include <utility>

#include "core/error.h"

namespace ebb::detail {

/// Turns the failures that Arrow returns into InputErrors that start with the same words.
class ArrowCheck {
 public:
  explicit ArrowCheck(std::string context) : context_(std::move(context)) {}

  /// Takes an `arrow::Status`, or an `arrow::Result`, whose value it returns.
  template <typename Outcome>
  auto operator()(Outcome&& outcome) const {
    if constexpr (requires { outcome.status(); }) {
      (*this)(outcome.status());
      return outcome.MoveValueUnsafe();
    } else if (!outcome.ok()) {
      throw InputError(context_, ": ", outcome.message());
    }
  }

 private:
  std::string context_;
};

}  // namespace ebb::detail
