#pragma once

#include <string>
#include <vector>

namespace ebb::detail {

/// A job that is being put together, with a comment on each line.
class JobDraft {
 public:
  /// Sets the dotted `key` to YAML text. A part of the key that is a number is an item of a list.
  void set(const std::string& key, const std::string& yaml, const std::string& comment);

  bool has(const std::string& key) const;

  /// The sections come in the manual's order, and their keys in the order in which they were set.
  std::string yaml() const;

 private:
  struct Entry {
    std::string key;
    std::string yaml;
    std::string comment;
    std::vector<Entry> children;
  };

  static void write(const Entry& entry, const std::string& start, std::string& text);

  Entry root_;
};

/// `text` as a YAML scalar of one line, quoted only where it has to be.
std::string yaml_scalar(const std::string& text);

/// `text` on one line, without anything that a terminal would act on.
std::string on_one_line(const std::string& text);

/// `text` as YAML comments, broken at spaces. The first line starts with `bullet`.
std::string yaml_comment(const std::string& text, const std::string& bullet = "");

}  // namespace ebb::detail
