#pragma once

#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/error.h"
#include "core/json.h"
#include "core/settings/job_node.h"
#include "core/settings/setting_error.h"

namespace ebb {

/// The numbers that a setting may take.
struct Bounds {
  double least = -std::numeric_limits<double>::infinity();
  double most = std::numeric_limits<double>::infinity();
  bool least_excluded = false;
  bool most_excluded = false;
};

/// Far above any real count, and low enough that products of them do not overflow.
inline constexpr double kMostCount = 1 << 24;

/// The bounds that most settings have.
namespace bounds {
inline constexpr Bounds kCount{.least = 1, .most = kMostCount};
inline constexpr Bounds kCountOrZero{.least = 0, .most = kMostCount};
inline constexpr Bounds kPositive{.least = 0, .least_excluded = true};
inline constexpr Bounds kNotNegative{.least = 0};
inline constexpr Bounds kShare{.least = 0, .most = 1};
inline constexpr Bounds kPositiveShare{.least = 0, .most = 1, .least_excluded = true};
inline constexpr Bounds kBelowOne{.least = 0, .most = 1, .most_excluded = true};
}  // namespace bounds

/// What reading a job leaves beside its values.
struct JobRecord {
  std::string yaml;                            ///< Every setting with its final value.
  std::vector<std::string> keys;               ///< Every dotted key that the schema asked for.
  std::map<std::string, std::string> origins;  ///< The file and line of each key that was given.
  std::map<std::string, std::string> values;   ///< The values in `yaml`, by dotted key.
  std::vector<std::string> unknown_keys;
  /// The files, folders and Hugging Face names that settings give, by dotted key.
  std::map<std::string, std::vector<fs::path>> paths;
  /// A message for each secret whose variable is not set. Such a value is left unexpanded.
  std::vector<std::string> unset_secrets;

  /// Throws an InputError unless every secret has its value.
  void require_secrets() const {
    if (!unset_secrets.empty()) throw InputError(unset_secrets.front());
  }

  /// "job.yaml:12: models.policy.path". A key that was not given has its section's place.
  std::string locate(const std::string& key) const;

  [[noreturn]] void refuse(const std::string& key, const std::string& reason) const {
    throw InputError(locate(key), ": ", reason);
  }

  /// Runs `work`, and gives a SettingError from it the file and line of its setting.
  template <typename Work>
  auto with_locations(const Work& work) const {
    try {
      return work();
    } catch (const SettingError& error) {
      refuse(error.key(), error.reason());
    }
  }
};

/// Reads one map of a job into typed values. An absent or null key leaves its value as it is.
class Section {
 public:
  using Body = std::function<void(Section&)>;

  /// Reads all of `root` through `body`. A key that `body` did not ask for is refused.
  static JobRecord read_root(const JobNode& root, const Body& body);

  void section(const std::string& key, const Body& body);

  /// Calls `body` for each map in a list.
  void list(const std::string& key, const Body& body);

  /// For bool, int64_t, double and std::string.
  template <typename T>
  void read(const std::string& key, T& value, Bounds bounds = {}) {
    if (const auto text = scalar(key)) parse(key, *text, bounds, value);
    record(key, format(value));
  }

  template <typename T>
  void read(const std::string& key, std::optional<T>& value, Bounds bounds = {}) {
    if (const auto text = scalar(key)) parse(key, *text, bounds, value.emplace());
    record(key, value ? format(*value) : "null");
  }

  void read_word(const std::string& key, std::string& value, const std::vector<std::string>& words);

  /// `words` name the enumerators, in their order.
  template <typename Enum>
  void read_choice(const std::string& key, Enum& value, const std::vector<std::string>& words) {
    std::string word = words.at(static_cast<size_t>(value));
    read_word(key, word, words);
    value = static_cast<Enum>(std::find(words.begin(), words.end(), word) - words.begin());
  }

  /// A size such as `24GiB`, `500MB` or a number of bytes.
  void read_bytes(const std::string& key, std::optional<int64_t>& value);

  /// Makes it absolute: from the file that gave it, or with `from_working_directory` from there.
  void read_path(const std::string& key, fs::path& value, bool from_working_directory = false);

  /// One value, or a list of them.
  void read_list(const std::string& key, std::vector<std::string>& values);
  void read_paths(const std::string& key, std::vector<fs::path>& values);

  /// For values whose variables may hold secrets. The record keeps them unexpanded, and messages
  /// show a variable's name in the place of its value.
  void read_secret(const std::string& key, std::optional<std::string>& value);
  void read_secret_list(const std::string& key, std::vector<std::string>& values);

  /// Any keys and values. What reads as a JSON number or boolean is one.
  void read_object(const std::string& key, Json& value);

  bool has(const std::string& key) const;

  /// What a relative path is relative to in `key`, which must have been given.
  fs::path base_of(const std::string& key) const { return node_->find(key)->base; }

  /// A folder, made absolute, or else a Hugging Face name.
  void read_model(const std::string& key, std::string& value);

  [[noreturn]] void refuse(const std::string& reason) const { record_.refuse(name_, reason); }

  /// The dotted key of this section.
  const std::string& name() const { return name_; }

 private:
  Section(const JobNode* node, std::string name, std::string indent, JobRecord& record)
      : node_(node), name_(std::move(name)), indent_(std::move(indent)), record_(record) {}

  void read_map(const Body& body);
  std::string dotted(const std::string& key) const {
    return name_.empty() ? key : name_ + "." + key;
  }
  const JobNode* take(const std::string& key);
  std::optional<std::string> scalar(const std::string& key);
  std::string text_of(const std::string& key, const JobNode& node) const;
  std::string secret_of(const std::string& key, const JobNode& node);
  std::vector<const JobNode*> items(const std::string& key);
  void record(const std::string& key, const std::string& value);
  void record_as_written(const std::string& key, const std::string& value);
  [[noreturn]] void refuse_value(const std::string& key, const std::string& text,
                                 const std::string& expected) const;

  void parse(const std::string& key, const std::string& text, Bounds bounds, bool& value) const;
  void parse(const std::string& key, const std::string& text, Bounds bounds, int64_t& value) const;
  void parse(const std::string& key, const std::string& text, Bounds bounds, double& value) const;
  void parse(const std::string& key, const std::string& text, Bounds bounds,
             std::string& value) const;

  static std::string format(bool value) { return value ? "true" : "false"; }
  static std::string format(int64_t value) { return std::to_string(value); }
  static std::string format(double value);
  static std::string format(const std::string& value);

  const JobNode* node_;  // Null if the section was not given.
  std::string name_;
  std::string indent_;
  JobRecord& record_;
};

}  // namespace ebb
