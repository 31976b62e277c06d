#pragma once

#include "core/error.h"

namespace ebb::detail {

/// A model's output held NaN or infinity. Every rank that shares the computation throws it at the
/// same point, so a job can still save its work and end in order.
class NotFinite : public Error {
 public:
  using Error::Error;
};

}  // namespace ebb::detail
