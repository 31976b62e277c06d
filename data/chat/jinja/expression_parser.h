#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "data/chat/jinja/lexer.h"
#include "data/chat/jinja/syntax.h"

namespace ebb::jinja {

/// A cursor in the tokens that can read Jinja's expressions. The rules are listed from the
/// loosest binding to the tightest.
class ExpressionParser {
 public:
  ExpressionParser(std::vector<Token> tokens, const Origin& origin);

  const Token& peek(size_t ahead = 0) const;
  const Token& take();
  /// Whether this symbol or keyword comes next.
  bool sees(std::string_view word, size_t ahead = 0) const;
  bool sees_any(std::initializer_list<std::string_view> words) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string take_name();

  /// Refuses the template at the next token.
  template <typename... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    origin_.refuse(peek().line, parts...);
  }

  /// Guards the stack, for as long as the result lasts.
  [[nodiscard]] Deeper descend();

  Expression node(Expression::Kind kind, std::string name, std::vector<Expression> operands) const;
  Expression literal(Value value) const;

  /// What `rule` reads, or a tuple of several of them if there are commas.
  Expression tuple_of(Expression (ExpressionParser::*rule)());
  Expression expression();
  /// An expression without `if`, which means something else after a loop's items or a condition.
  Expression disjunction();
  /// One filter with its arguments, after the bar.
  Expression filter(Expression value);
  Expression primary();

 private:
  Expression chain(std::initializer_list<std::string_view> symbols,
                   Expression (ExpressionParser::*operand)());
  Expression conjunction();
  Expression negation();
  Expression comparison();
  Expression sum();
  Expression concatenation();
  Expression product();
  Expression power();
  Expression filtered();
  Expression signed_value();
  Expression test(Expression value);
  Expression postfix(Expression value);
  Expression subscript(Expression object);
  Expression collection(Expression::Kind kind, std::string_view closer);
  /// Adds the arguments in parentheses, if any, to `operands`.
  void arguments(std::vector<Expression>& operands);

  std::vector<Token> tokens_;
  const Origin& origin_;
  size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace ebb::jinja
