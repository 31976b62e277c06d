#pragma once

#include "data/datasets/findings.h"
#include "data/text_encoder.h"

/// Turns the normal form of a conversation into the form that one chat template expects.
namespace ebb::detail {

/// Adapts the tools and the thinking switch among a chat template's variables.
void adapt_variables(Json& variables, TextEncoder& encoder, Findings& findings);

/// Adapts roles, tool calls, tools' results and reasoning. A message of an unknown role that the
/// template would skip is an InputError. Tools' results that it would skip are noted and removed.
void adapt_messages(Json& messages, const Json& variables, TextEncoder& encoder,
                    Findings& findings);

}  // namespace ebb::detail
