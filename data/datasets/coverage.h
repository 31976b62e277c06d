#pragma once

#include <string_view>

#include "data/datasets/findings.h"
#include "data/text_encoder.h"

namespace ebb::detail {

/// Notes each piece of the adapted `messages` and of the tools that is missing from `text`, which
/// is what the chat template made of them. A piece may be trimmed, respaced or escaped as JSON.
void check_coverage(const std::string& text, const Json& messages, const Json& variables,
                    TextEncoder& encoder, Findings& findings);

/// Notes that the chat template leaves out a piece, such as "tool calls".
void note_left_out(const std::string& piece, std::string_view example, Findings& findings);

}  // namespace ebb::detail
