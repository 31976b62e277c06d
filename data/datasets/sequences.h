#pragma once

#include "data/datasets/examples.h"
#include "data/datasets/exchange.h"
#include "data/datasets/rendering.h"

/// Exchanges as tokens. Each is tokenized whole, and a token that reaches from the prompt into the
/// response counts as the response's.
namespace ebb::datasets {

Demonstration encode_demonstration(const Exchange& exchange, const Json& variables,
                                   TextEncoder& encoder);

Preference encode_preference(const Exchange& chosen, const Exchange& rejected,
                             const Json& variables, TextEncoder& encoder);

/// The same, with what the chat template leaves out noted in the renderer's findings.
Demonstration encode_demonstration(Exchange exchange, detail::Renderer& renderer);
Preference encode_preference(Exchange chosen, Exchange rejected, detail::Renderer& renderer);

}  // namespace ebb::datasets
