#pragma once

#include <string>

namespace ebb {

/// Whether `text` has the form of a Hugging Face model name: "name" or "owner/name".
bool is_hub_name(const std::string& text);

/// Whether `text` can be the name of a branch, a tag or a commit, such as "v1.0" or "refs/pr/1".
bool is_hub_revision(const std::string& text);

namespace hub {

/// Whether `text` is one harmless path component. Whatever a server names must pass this before
/// it becomes part of a path or an address.
bool is_plain_name(const std::string& text);

}  // namespace hub

}  // namespace ebb
