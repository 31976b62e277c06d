#include "data/chat/jinja/expression_parser.h"

#include <algorithm>

#include "data/chat/jinja/builtins.h"

namespace ebb::jinja {
namespace {

using Kind = Expression::Kind;

/// A braced list would copy the trees.
template <typename... Expressions>
std::vector<Expression> moved(Expressions... expressions) {
  std::vector<Expression> operands;
  (operands.push_back(std::move(expressions)), ...);
  return operands;
}

}  // namespace

ExpressionParser::ExpressionParser(std::vector<Token> tokens, const Origin& origin)
    : tokens_(std::move(tokens)), origin_(origin) {}

const Token& ExpressionParser::peek(size_t ahead) const {
  return tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::take() {
  const Token& token = peek();
  if (token.kind != TokenKind::kEnd) ++at_;
  return token;
}

bool ExpressionParser::sees(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == TokenKind::kSymbol || token.kind == TokenKind::kName) && token.text == word;
}

bool ExpressionParser::sees_any(std::initializer_list<std::string_view> words) const {
  return std::ranges::any_of(words, [&](std::string_view word) { return sees(word); });
}

bool ExpressionParser::accept(std::string_view word) {
  if (!sees(word)) return false;
  take();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) refuse("expected '", word, "', found '", peek().text, "'");
}

std::string ExpressionParser::take_name() {
  if (peek().kind != TokenKind::kName) refuse("expected a name, found '", peek().text, "'");
  return take().text;
}

Deeper ExpressionParser::descend() {
  if (depth_ >= kMaxNesting) refuse("the template is nested more than ", kMaxNesting, " deep");
  return Deeper(depth_);
}

Expression ExpressionParser::node(Kind kind, std::string name,
                                  std::vector<Expression> operands) const {
  int height = 1;
  for (const Expression& operand : operands) height = std::max(height, operand.height + 1);
  if (height > kMaxNesting) refuse("an expression is nested more than ", kMaxNesting, " deep");
  return {kind, tokens_[at_ - 1].line, std::move(name), std::move(operands), {}, height};
}

Expression ExpressionParser::literal(Value value) const {
  return {.line = tokens_[at_ - 1].line, .literal = std::move(value)};
}

Expression ExpressionParser::tuple_of(Expression (ExpressionParser::*rule)()) {
  Expression first = (this->*rule)();
  if (!sees(",")) return first;
  std::vector<Expression> items = moved(std::move(first));
  while (accept(",") && !sees_any({")", "}}", "%}"})) items.push_back((this->*rule)());
  return node(Kind::kTuple, "", std::move(items));
}

Expression ExpressionParser::expression() {
  const Deeper deeper = descend();
  Expression value = disjunction();
  while (accept("if")) {
    Expression condition = disjunction();
    Expression otherwise =
        accept("else") ? expression() : literal(Value::undefined("a false 'if' has no 'else'"));
    value = node(Kind::kChoice, "",
                 moved(std::move(value), std::move(condition), std::move(otherwise)));
  }
  return value;
}

Expression ExpressionParser::chain(std::initializer_list<std::string_view> symbols,
                                   Expression (ExpressionParser::*operand)()) {
  Expression left = (this->*operand)();
  while (sees_any(symbols)) {
    const std::string& symbol = take().text;
    left = node(Kind::kBinary, symbol, moved(std::move(left), (this->*operand)()));
  }
  return left;
}

Expression ExpressionParser::disjunction() { return chain({"or"}, &ExpressionParser::conjunction); }

Expression ExpressionParser::conjunction() { return chain({"and"}, &ExpressionParser::negation); }

Expression ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Deeper deeper = descend();
  return node(Kind::kUnary, "not", moved(negation()));
}

Expression ExpressionParser::comparison() {
  std::vector<Expression> operands = moved(sum());
  while (sees_any({"==", "!=", "<", "<=", ">", ">=", "in"}) || (sees("not") && sees("in", 1))) {
    std::string symbol = accept("not") ? "not " : "";
    symbol += take().text;
    operands.push_back(node(Kind::kNamed, symbol, moved(sum())));
  }
  if (operands.size() == 1) return std::move(operands[0]);
  return node(Kind::kComparison, "", std::move(operands));
}

Expression ExpressionParser::sum() { return chain({"+", "-"}, &ExpressionParser::concatenation); }

Expression ExpressionParser::concatenation() { return chain({"~"}, &ExpressionParser::product); }

Expression ExpressionParser::product() {
  return chain({"*", "/", "//", "%"}, &ExpressionParser::power);
}

Expression ExpressionParser::power() { return chain({"**"}, &ExpressionParser::filtered); }

Expression ExpressionParser::filtered() {
  Expression value = signed_value();
  while (sees_any({"|", "is"})) {
    value = take().text == "|" ? filter(std::move(value)) : test(std::move(value));
  }
  return value;
}

Expression ExpressionParser::signed_value() {
  if (!sees_any({"-", "+"})) return postfix(primary());
  const Deeper deeper = descend();
  const std::string& sign = take().text;
  return node(Kind::kUnary, sign, moved(signed_value()));
}

Expression ExpressionParser::filter(Expression value) {
  const std::string name = take_name();
  find_filter(name);  // Refuses it now, and not when some conversation first reaches it.
  std::vector<Expression> operands = moved(std::move(value));
  arguments(operands);
  return node(Kind::kFilter, name, std::move(operands));
}

Expression ExpressionParser::test(Expression value) {
  const bool negated = accept("not");
  const std::string name = take_name();
  find_test(name);
  std::vector<Expression> operands = moved(std::move(value));
  const bool bare_argument = peek().kind == TokenKind::kLiteral || sees_any({"[", "{"}) ||
                             (peek().kind == TokenKind::kName && !sees_any({"else", "or", "and"}));
  if (bare_argument) {
    operands.push_back(postfix(primary()));
  } else {
    arguments(operands);
  }
  Expression result = node(Kind::kTest, name, std::move(operands));
  if (!negated) return result;
  return node(Kind::kUnary, "not", moved(std::move(result)));
}

Expression ExpressionParser::postfix(Expression value) {
  while (sees_any({".", "[", "("})) {
    if (sees("(")) {
      std::vector<Expression> operands = moved(std::move(value));
      arguments(operands);
      value = node(Kind::kCall, "", std::move(operands));
    } else if (take().text == "[") {
      value = subscript(std::move(value));
    } else if (peek().value.is(Type::kInt)) {
      value = node(Kind::kItem, "", moved(std::move(value), literal(take().value)));
    } else {
      value = node(Kind::kAttribute, take_name(), moved(std::move(value)));
    }
  }
  return value;
}

Expression ExpressionParser::subscript(Expression object) {
  if (sees("]")) refuse("expected an index, found ']'");
  std::vector<Expression> operands = moved(std::move(object));
  do {
    operands.push_back(sees_any({":", "]"}) ? literal({}) : expression());
  } while (operands.size() < 4 && accept(":"));
  expect("]");
  if (operands.size() == 2) return node(Kind::kItem, "", std::move(operands));
  operands.resize(4);
  return node(Kind::kSlice, "", std::move(operands));
}

void ExpressionParser::arguments(std::vector<Expression>& operands) {
  if (!accept("(")) return;
  while (!accept(")")) {
    if (sees_any({"*", "**"})) refuse("unpacking arguments with '*' or '**' is not supported");
    if (sees("=", 1)) {
      const std::string name = take_name();
      take();
      operands.push_back(node(Kind::kNamed, name, moved(expression())));
    } else {
      if (operands.back().kind == Kind::kNamed) refuse("a plain argument follows a named one");
      operands.push_back(expression());
    }
    if (!sees(")")) expect(",");
  }
}

Expression ExpressionParser::primary() {
  if (accept("true") || accept("True")) return literal(true);
  if (accept("false") || accept("False")) return literal(false);
  if (accept("none") || accept("None")) return literal({});
  if (accept("[")) return collection(Kind::kList, "]");
  if (accept("{")) return collection(Kind::kDict, "}");
  if (accept("(")) {
    Expression inner =
        sees(")") ? node(Kind::kTuple, "", {}) : tuple_of(&ExpressionParser::expression);
    expect(")");
    return inner;
  }
  if (peek().kind == TokenKind::kName) return node(Kind::kVariable, take_name(), {});
  if (peek().kind != TokenKind::kLiteral) refuse("expected a value, found '", peek().text, "'");
  if (!peek().value.is(Type::kString)) return literal(take().value);
  std::string text;
  while (peek().value.is(Type::kString)) text += take().text;
  return literal(text);
}

Expression ExpressionParser::collection(Kind kind, std::string_view closer) {
  std::vector<Expression> operands;
  while (!accept(closer)) {
    operands.push_back(expression());
    if (kind == Kind::kDict) {
      expect(":");
      operands.push_back(expression());
    }
    if (!sees(closer)) expect(",");
  }
  return node(kind, "", std::move(operands));
}

}  // namespace ebb::jinja
