#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"

namespace ebb::tokenization {

/// A value in a JSON file, which knows its place there. Reading it as the wrong type is an
/// InputError that names the file and the place. A missing key reads as null.
class Setting {
 public:
  static Setting parse(std::string_view json, const std::string& file);

  bool is_null() const;
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;

  /// Whether the key is written, even as null.
  bool has(std::string_view key) const;
  /// The number of items in an array.
  size_t size() const;

  /// Every member of null is null.
  Setting operator[](std::string_view key) const;
  Setting operator[](size_t index) const;

  /// Null has neither items nor members.
  void for_each_item(const std::function<void(const Setting&)>& visit) const;
  void for_each_member(const std::function<void(const std::string&, const Setting&)>& visit) const;

  /// What `read` makes of each item of an array.
  template <typename Result>
  std::vector<Result> read_items(Result (*read)(const Setting&)) const {
    std::vector<Result> results(size());
    for (size_t index = 0; index < results.size(); ++index) results[index] = read((*this)[index]);
    return results;
  }

  const std::string& string() const;
  std::string string_or(std::string_view fallback) const;
  /// A string of exactly one character.
  const std::string& character() const;
  bool flag_or(bool fallback) const;
  /// A whole number from 0 to `highest`.
  int64_t count(int64_t highest = INT32_MAX) const;
  double number() const;

  template <typename... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    throw InputError(*file_, ": ", place_, place_.empty() ? "" : ": ", parts...);
  }

  /// Refuses this string, naming the values that would have been accepted.
  [[noreturn]] void refuse_as_unsupported(std::string_view supported) const;

 private:
  Setting() = default;
  Setting child(const nlohmann::json& value, std::string place) const;
  void expect(bool condition, std::string_view expected) const;

  std::shared_ptr<const nlohmann::json> value_;  // Keeps the whole document alive.
  std::shared_ptr<const std::string> file_;
  std::string place_;
  int depth_ = 0;
};

}  // namespace ebb::tokenization
