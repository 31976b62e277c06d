#pragma once

#include <string>

#include "data/chat/jinja/syntax.h"

namespace ebb::jinja {

/// Runs a template. Whatever goes wrong is an InputError with the file and the line. Several
/// threads may render one program at once.
std::string render(const Program& program, Variables variables);

}  // namespace ebb::jinja
