#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace ebb {

/// Joins its arguments as an output stream would print them.
template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  ((text << parts), ...);
  return text.str();
}

/// A failure that the user's input did not cause. The binary exits with status 1.
class Error : public std::runtime_error {
 public:
  template <typename... Parts>
  explicit Error(const Parts&... parts) : std::runtime_error(concat(parts...)) {}
};

/// A job, file or argument that the user has to correct. The binary exits with status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

/// Throws an Error made of `parts` unless `condition` holds.
template <typename... Parts>
void require(bool condition, const Parts&... parts) {
  if (!condition) throw Error(parts...);
}

/// Throws an InputError made of `parts` unless `condition` holds.
template <typename... Parts>
void require_input(bool condition, const Parts&... parts) {
  if (!condition) throw InputError(parts...);
}

/// Runs `work`, and starts the message of an InputError from it with `context`.
template <typename Work>
auto with_context(const std::string& context, const Work& work) {
  try {
    return work();
  } catch (const InputError& error) {
    throw InputError(context, ": ", error.what());
  }
}

}  // namespace ebb
