#pragma once

#include <string>

#include "core/error.h"

namespace ebb {

/// An InputError that one setting caused. Code that does not know the job file throws it, and
/// `JobRecord::with_locations` adds the file and the line.
class SettingError : public InputError {
 public:
  /// `key` is dotted: "parallel.tensor".
  SettingError(const std::string& key, const std::string& reason)
      : InputError(key, ": ", reason), key_length_(key.size()) {}

  std::string key() const { return {what(), key_length_}; }
  std::string reason() const { return std::string(what()).substr(key_length_ + 2); }

 private:
  size_t key_length_;
};

/// Runs `work`, and blames an InputError from it on the setting `key`.
template <typename Work>
auto for_setting(const std::string& key, const Work& work) {
  try {
    return work();
  } catch (const InputError& error) {
    throw SettingError(key, error.what());
  }
}

}  // namespace ebb
