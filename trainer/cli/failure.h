#pragma once

#include <exception>
#include <string>

namespace ebb {

constexpr int kFailure = 1;
constexpr int kBadInput = 2;

struct Failure {
  std::string message;  ///< The cause, and where there is one the remedy.
  int status = kFailure;
  bool logged = false;  ///< Rank 0 has logged the message already, for all ranks.
};

Failure describe_failure(const std::exception_ptr& thrown);

/// A terminate handler: logs the failure, and exits without running destructors.
[[noreturn]] void report_and_exit();

}  // namespace ebb
