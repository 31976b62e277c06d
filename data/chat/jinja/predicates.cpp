// What Jinja calls tests: the names that may follow `is`.
#include "data/chat/jinja/builtins.h"
#include "data/chat/jinja/operators.h"
#include "data/chat/jinja/print.h"
#include "data/chat/jinja/strings.h"

namespace ebb::jinja {
namespace {

Builtin has_type(Type type) {
  return plain([type](const Value& value) { return value.is(type); });
}

Builtin is_flag(bool flag) {
  return plain([flag](const Value& value) { return value.is(Type::kBool) && value == flag; });
}

Builtin has_parity(int remainder) {
  return plain([remainder](const Value& value) { return calculate("%", value, 2) == remainder; });
}

Builtin comparison(std::string_view symbol) {
  return [symbol](const Value& value, const Arguments& arguments) {
    return compare(symbol, value, only_argument(arguments));
  };
}

// Jinja's undefined value can be measured, iterated and called, if only to fail.
bool is_sequence(const Value& value) {
  return value.is_indexed() || value.is(Type::kString) || value.is(Type::kDict) ||
         value.is(Type::kUndefined);
}

bool is_iterable(const Value& value) { return is_sequence(value) || value.has_items(); }

bool is_callable(const Value& value) {
  return value.is(Type::kFunction) || value.is(Type::kUndefined);
}

Value is_divisible(const Value& value, const Arguments& arguments) {
  return calculate("%", value, only_argument(arguments)) == 0;
}

Value is_same(const Value& value, const Arguments& arguments) {
  const Value other = only_argument(arguments);
  check(other.is(Type::kBool) || other.is(Type::kNone),
        "'sameas' is supported only with true, false and none");
  return value.type() == other.type() && value == other;
}

}  // namespace

const Builtin& find_test(const std::string& name) {
  static const BuiltinTable table = {
      {"defined", plain([](const Value& value) { return !value.is(Type::kUndefined); })},
      {"undefined", has_type(Type::kUndefined)},
      {"none", has_type(Type::kNone)},
      {"boolean", has_type(Type::kBool)},
      {"true", is_flag(true)},
      {"false", is_flag(false)},
      {"integer", has_type(Type::kInt)},
      {"float", has_type(Type::kFloat)},
      {"number", plain(&Value::is_number)},
      {"string", has_type(Type::kString)},
      {"mapping", has_type(Type::kDict)},
      {"sequence", plain(is_sequence)},
      {"iterable", plain(is_iterable)},
      {"callable", plain(is_callable)},
      {"lower", plain([](const Value& value) { return is_all_lower(to_text(value)); })},
      {"upper", plain([](const Value& value) { return is_all_upper(to_text(value)); })},
      {"even", has_parity(0)},
      {"odd", has_parity(1)},
      {"divisibleby", is_divisible},
      {"sameas", is_same},
      {"in", comparison("in")},
      {"==", comparison("==")},
      {"eq", comparison("==")},
      {"equalto", comparison("==")},
      {"!=", comparison("!=")},
      {"ne", comparison("!=")},
      {"<", comparison("<")},
      {"lt", comparison("<")},
      {"lessthan", comparison("<")},
      {"<=", comparison("<=")},
      {"le", comparison("<=")},
      {">", comparison(">")},
      {"gt", comparison(">")},
      {"greaterthan", comparison(">")},
      {">=", comparison(">=")},
      {"ge", comparison(">=")},
  };
  const auto found = table.find(name);
  check(found != table.end(), "the test '", name, "' is not supported");
  return found->second;
}

}  // namespace ebb::jinja
