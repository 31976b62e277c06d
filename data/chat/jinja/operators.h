#pragma once

#include <string_view>

#include "data/chat/jinja/value.h"

namespace ebb::jinja {

/// `symbol` is one of `+ - * / // % ** ~`.
Value calculate(std::string_view symbol, const Value& left, const Value& right);

/// `symbol` is one of `== != < <= > >=`, `in` or `not in`.
bool compare(std::string_view symbol, const Value& left, const Value& right);

bool less_than(const Value& left, const Value& right);

Value negate(const Value& number);

/// The text with its HTML escaped, unless it is markup already.
Value escape_html(const Value& value);

}  // namespace ebb::jinja
