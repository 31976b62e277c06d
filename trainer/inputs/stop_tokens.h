#pragma once

#include "trainer/inputs/job_data.h"

namespace ebb::detail {

/// The token that ends an assistant's turn in the chat template, which is given `variables`.
/// Returns nothing if there is no chat template, or if it ends turns with plain text.
std::optional<TokenId> end_of_turn(const Json& variables, TextEncoder& encoder);

/// The tokens with which this job teaches the policy to end a response: the tokenizer's end of
/// text, and the token that ends an assistant's turn in the chat template. A base model's config
/// often lists only the first, though its template uses another.
Tokens taught_stop_tokens(const Job& job, const JobData& data, TextEncoder& encoder);

}  // namespace ebb::detail
