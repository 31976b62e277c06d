#pragma once

#include <string>
#include <string_view>

/// The texts that this process must never print. Every function is safe across threads.
namespace ebb::detail {

/// Makes `redact_secrets` replace `secret` with `placeholder`. A text of fewer than six bytes, such
/// as a port, is ignored, because it would also match in unrelated words and numbers.
void register_secret(const std::string& secret, const std::string& placeholder);

/// Also registers the parts of `secret` that may be quoted alone: the password, address, path and
/// query values of a URL, or the lines of a text that has several.
void register_secret_with_parts(const std::string& secret, const std::string& placeholder);

bool has_secrets();

std::string redact_secrets(std::string_view text);

/// Redacts only the start of a long text. The result is over `bytes` long if any of it is left out.
std::string redact_secrets(std::string_view text, size_t bytes);

}  // namespace ebb::detail
