#pragma once

#include <iosfwd>

#include "trainer/config/job.h"

namespace ebb::detail {

struct PreviewOptions {
  int64_t count = 3;
  bool validation = false;  ///< Shows the validation data in place of the training data.
  bool as_json = false;
};

/// Prints a job's first examples, in the order of their files, with their trained tokens marked,
/// and then the spread of all examples' lengths. It reads no weights.
void print_data(Job job, const PreviewOptions& options, std::ostream& out);

}  // namespace ebb::detail
