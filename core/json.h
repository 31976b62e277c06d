#pragma once

#include <nlohmann/json.hpp>

#include <functional>
#include <istream>
#include <string>
#include <string_view>

#include "core/files.h"

namespace ebb {

/// Objects keep the order of their keys, which chat templates and exported configs depend on.
using Json = nlohmann::ordered_json;

/// Parses `text`. An InputError starts with `origin`, which says where the text came from.
Json parse_json(std::string_view text, const std::string& origin);

Json read_json_file(const fs::path& path);

/// Calls `visit(record, origin)` for each line that is not blank; `origin` is "name:line".
/// A line that is not a JSON object is an InputError.
void for_each_json_line(std::istream& lines, const std::string& name,
                        const std::function<void(const Json&, const std::string&)>& visit);

}  // namespace ebb
