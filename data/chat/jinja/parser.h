#pragma once

#include <string>

#include "data/chat/jinja/syntax.h"

namespace ebb::jinja {

/// Bad syntax, and a tag, filter or test that is not supported, is an InputError that starts with
/// `origin` and the line.
Program parse(const std::string& source, const std::string& origin);

}  // namespace ebb::jinja
