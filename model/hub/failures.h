#pragma once

#include <chrono>
#include <optional>

#include "model/hub/http.h"

namespace ebb::detail {

/// The hub does not let this user read a model, or says that there is none of that name.
class HubAccessError : public InputError {
 public:
  using InputError::InputError;
};

/// The hub answered that it is overloaded, or that the user has asked too often.
class HubBusyError : public hub::NetworkError {
 public:
  explicit HubBusyError(const hub::Reply& reply);

  /// How long the reply's RateLimit or Retry-After header says to wait.
  std::optional<std::chrono::seconds> asked_wait() const { return asked_wait_; }

 private:
  std::optional<std::chrono::seconds> asked_wait_;
};

/// The pause before another attempt after `failures` in a row, or nothing if it is time to give
/// up. A busy hub gets the five retries and the pauses that `huggingface_hub` gives it.
std::optional<std::chrono::milliseconds> pause_after(const hub::NetworkError& error, int failures);

[[noreturn]] void throw_cache_error(const fs::filesystem_error& error);

}  // namespace ebb::detail
