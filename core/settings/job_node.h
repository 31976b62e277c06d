#pragma once

#include <string>
#include <vector>

#include "core/files.h"

namespace ebb {

/// A YAML value that remembers where it was written.
struct JobNode {
  enum class Kind { kNull, kScalar, kList, kMap };

  Kind kind = Kind::kNull;
  std::string key;                ///< Its key in the parent map, or its index in the parent list.
  std::string text;               ///< A scalar's, with `${...}` not yet replaced.
  std::vector<JobNode> children;  ///< A list's or a map's.
  std::string origin;             ///< "job.yaml:12", or "command line".
  fs::path base;                  ///< What a relative path in it is relative to.

  /// Null if there is no such child.
  const JobNode* find(const std::string& child_key) const;

  /// The text with each `${NAME}` or `${NAME:default}` replaced from the environment, and each
  /// `$${` with `${`.
  std::string expanded_text() const;
};

namespace detail {

/// Throws an InputError if `text` holds the Hugging Face token, because a job's values go into
/// messages and into job.yaml.
void refuse_token(const std::string& text, const std::string& origin);

}  // namespace detail

}  // namespace ebb
