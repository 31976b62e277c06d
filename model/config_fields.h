#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "core/error.h"
#include "core/json.h"

namespace ebb {

/// Typed access to an object in a model's config. Null counts as absent.
class ConfigFields {
 public:
  /// `origin` starts each message: the file, and the keys that lead to the object.
  ConfigFields(nlohmann::json object, std::string origin)
      : object_(std::move(object)), origin_(std::move(origin)) {
    require_input(object_.is_object(), origin_, "expected a JSON object");
  }

  bool has(const std::string& key) const { return object_.contains(key) && !is_null(key); }
  bool is_null(const std::string& key) const {
    return object_.contains(key) && object_[key].is_null();
  }

  template <typename T>
  std::optional<T> find(const std::string& key) const {
    if (!has(key)) return std::nullopt;
    const nlohmann::json& value = object_[key];
    if (!fits<T>(value)) refuse(key, "expected a whole number of a usual size");
    try {
      return value.get<T>();
    } catch (const nlohmann::json::exception&) {
      refuse(key, "a value of this type is not expected here");
    }
  }

  template <typename T>
  T get(const std::string& key, const T& fallback) const {
    return find<T>(key).value_or(fallback);
  }

  /// A positive number, which must be there unless it has a fallback.
  template <typename T = int64_t>
  T positive(const std::string& key,
             std::type_identity_t<std::optional<T>> fallback = std::nullopt) const {
    require_input(has(key) || fallback, origin_, key, " is missing");
    if (!has(key)) return *fallback;
    const T value = *find<T>(key);
    if (value <= 0 || static_cast<double>(value) > 2e9) {
      refuse(key, "expected a positive number below 2e9");
    }
    return value;
  }

  /// Refuses every value but the one that Ebb implements.
  template <typename T>
  void only(const std::string& key, const T& supported) const {
    if (get(key, supported) != supported) {
      refuse(key, concat("only ", Json(supported), " is supported"));
    }
  }

  ConfigFields child(const std::string& key) const {
    return {has(key) ? object_[key] : nlohmann::json::object(), concat(origin_, key, ": ")};
  }

  /// A copy in which each key of the object `changes` has its value from there.
  ConfigFields with(const nlohmann::json& changes) const {
    ConfigFields changed = *this;
    changed.object_.update(changes);
    return changed;
  }

  /// A copy in which each key that is not written, not even as null, has its value in `defaults`.
  ConfigFields with_defaults(const nlohmann::json& defaults) const {
    return ConfigFields(defaults, origin_).with(object_);
  }

  const nlohmann::json& json() const { return object_; }

  [[noreturn]] void refuse(const std::string& key, const std::string& reason) const {
    throw InputError(origin_, key, " is ", object_.value(key, nlohmann::json()), ": ", reason);
  }

 private:
  /// The library would round or wrap any other number.
  template <typename T>
  static bool fits(const nlohmann::json& value) {
    if constexpr (std::is_same_v<T, int64_t> || std::is_same_v<T, int32_t>) {
      if (value.is_number_unsigned()) return std::in_range<T>(value.get<uint64_t>());
      return value.is_number_integer() && std::in_range<T>(value.get<int64_t>());
    } else if constexpr (std::ranges::range<T> && !std::is_same_v<T, std::string>) {
      return std::ranges::all_of(value, fits<typename T::value_type>);
    }
    return true;
  }

  nlohmann::json object_;  // Unlike Json, it finds a key without going through all.
  std::string origin_;
};

}  // namespace ebb
