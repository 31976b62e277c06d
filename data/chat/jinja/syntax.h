#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "data/chat/jinja/value.h"

/// A parsed template.
namespace ebb::jinja {

struct Expression {
  /// Each comment lists the operands.
  enum class Kind {
    kLiteral,
    kVariable,
    kList,        ///< Items.
    kTuple,       ///< Items.
    kDict,        ///< Key, value, key, value...
    kAttribute,   ///< Object.
    kItem,        ///< Object, key.
    kSlice,       ///< Object, start, stop, step.
    kCall,        ///< Function, arguments...
    kFilter,      ///< Value, arguments...
    kTest,        ///< Value, arguments...
    kNamed,       ///< The value of a named argument.
    kUnary,       ///< Value.
    kBinary,      ///< Left, right.
    kComparison,  ///< First value, then a kNamed for each operator and the value after it.
    kChoice,      ///< Value if true, condition, value if false.
  };

  Kind kind = Kind::kLiteral;
  int line = 0;
  std::string name{};  ///< Of the variable, attribute, filter, test, argument or operator.
  std::vector<Expression> operands{};
  Value literal{};
  int height = 1;  ///< Of this tree.
};

struct Statement;
using Body = std::vector<Statement>;

/// Text, or `{{ value }}`.
struct Output {
  Expression value;
};

struct If {
  struct Branch {
    Expression condition;
    Body body;
  };
  std::vector<Branch> branches;
  Body otherwise;
};

struct For {
  Expression target;  ///< A variable, or a tuple of targets.
  Expression items;
  std::optional<Expression> condition;
  Body body;
  Body otherwise;
};

struct Set {
  Expression target;  ///< As a loop's, or a namespace's attribute.
  Expression value;
};

/// `{% set target %}`, `{% filter %}` or `{% generation %}`: a body with a scope of its own, whose
/// text goes through filters and then to the target or the output.
struct Capture {
  /// The variable that holds the text for `result`. No template can spell it.
  static constexpr const char* kText = "<text>";

  std::optional<Expression> target;
  Expression result;
  Body body;
};

struct Macro {
  std::string name;
  std::vector<std::string> parameters;
  std::vector<Expression> defaults;  ///< One for each parameter.
  Body body;
};

/// How a body ended. As a statement, `break` or `continue`.
enum class Flow { kNext, kBreak, kContinue };

struct Statement {
  int line;
  std::variant<Output, If, For, Set, Capture, Macro, Flow> what;
};

struct Program {
  Origin origin;
  Body body;
};

}  // namespace ebb::jinja
