#pragma once

#include "trainer/inputs/job_data.h"

namespace ebb::detail {

/// The tokens with which this job teaches the policy to end a response: the tokenizer's end of
/// text, and the tokens that end an assistant's turn in the chat template. A base model's config
/// often lists only the first, though its template uses another.
Tokens taught_stop_tokens(const Job& job, const JobData& data, TextEncoder& encoder);

}  // namespace ebb::detail
