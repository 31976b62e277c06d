#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "data/chat/jinja/arguments.h"

/// The filters, tests, methods and functions that a template may use.
namespace ebb::jinja {

/// A filter, test or method: what it is applied to, and its arguments.
using Builtin = std::function<Value(const Value&, const Arguments&)>;
using BuiltinTable = std::map<std::string_view, Builtin>;

/// A builtin that takes no arguments, from a function of the value alone.
template <typename Body>
Builtin plain(Body body) {
  return [body](const Value& value, const Arguments& arguments) -> Value {
    arguments.expect_none();
    return std::invoke(body, value);
  };
}

// A name that is unknown or not supported is a Failure.
const Builtin& find_filter(const std::string& name);
const Builtin& find_test(const std::string& name);

Value apply_filter(const std::string& name, const Value& value, const Arguments& arguments);

/// The part of the filters that works on lists and dicts.
const BuiltinTable& collection_filters();

/// The method bound to `object`. It is an undefined value if Python has it but it is not allowed
/// here, and nothing if the type has no such method.
std::optional<Value> find_method(const Value& object, const std::string& name);

/// Every global function but `namespace`, which belongs to the evaluator.
const Variables& global_functions();

/// Python's `dict(...)`.
Value make_dict(const Arguments& arguments);

}  // namespace ebb::jinja
