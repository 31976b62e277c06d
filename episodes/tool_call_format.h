#pragma once

#include <optional>

#include "data/text_encoder.h"

namespace ebb::detail {

enum class ToolCallFormat {
  kHermes,  ///< JSON with `name` and `arguments`, inside `<tool_call>`. Qwen2.5 and Qwen3 use it.
  kQwen35,  ///< `<function=NAME>` and `<parameter=KEY>`, inside `<tool_call>`.
  kLlama,   ///< Bare JSON with `name` and `parameters`, as the whole answer.
};

/// Has the chat template write a tool call, and recognises its format. Returns nothing if the
/// template writes no tool calls, or writes them in another format.
std::optional<ToolCallFormat> detect_tool_call_format(TextEncoder& encoder);

}  // namespace ebb::detail
