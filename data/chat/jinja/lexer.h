#pragma once

#include <string>
#include <vector>

#include "data/chat/jinja/value.h"

namespace ebb::jinja {

enum class TokenKind {
  kText,     ///< What lies between tags.
  kSymbol,   ///< An operator, a bracket, or one of `{{ }} {% %}`.
  kName,     ///< Keywords too.
  kLiteral,  ///< A string or a number.
  kEnd,
};

struct Token {
  TokenKind kind;
  int line;
  std::string text;
  Value value{};  ///< Of a literal.
};

/// Cuts a template into tokens, the last of which is kEnd. Comments are dropped, and whitespace
/// around tags is removed as with Jinja's `trim_blocks` and `lstrip_blocks`.
std::vector<Token> lex(const std::string& source, const Origin& origin);

}  // namespace ebb::jinja
