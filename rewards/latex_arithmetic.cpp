#include "rewards/latex_arithmetic.h"

#include <cctype>
#include <cmath>
#include <numbers>

namespace ebb::detail {
namespace {

using enum Value::Form;

constexpr int kMaxDepth = 32;

Value result_of(const Rational& number, const Value& left, const Value& right) {
  return {number, left.form == kApproximate || right.form == kApproximate ? kApproximate : kExact};
}

Value add(const Value& left, const Value& right) {
  return result_of(left.number + right.number, left, right);
}

Value multiply(const Value& left, const Value& right) {
  return result_of(left.number * right.number, left, right);
}

Value divide(const Value& left, const Value& right) {
  return result_of(left.number / right.number, left, right);
}

Value negate(const Value& value) { return {-value.number, value.form}; }

Value raise(const Value& base, const Value& exponent) {
  if (exponent.number.is_integer()) {
    return result_of(base.number.power(exponent.number), base, exponent);
  }
  return {Rational::near(std::pow(base.number.approximate(), exponent.number.approximate())),
          kApproximate};
}

/// A recursive-descent parser with one method for each level of precedence. It never backtracks.
class Evaluator {
 public:
  explicit Evaluator(std::string_view text) : rest_(text) {}

  Value whole() {
    Value value = group("");
    if (!rest_.empty()) throw NotANumber();
    return value;
  }

 private:
  bool at(std::string_view token) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    return rest_.starts_with(token);
  }

  bool take(std::string_view token) {
    if (!at(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  /// Reads an expression and the bracket `close` that ends it.
  Value group(std::string_view close) {
    if (++depth_ > kMaxDepth) throw NotANumber();
    Value value = sum();
    if (take("\\over")) value = divide(value, sum());
    if (!take(close)) throw NotANumber();
    --depth_;
    return value;
  }

  Value sum() {
    Value value = product();
    while (at("+") || at("-")) value = add(value, product());  // The next term reads the sign.
    return value;
  }

  Value product() {
    Value value = signed_factors();
    while (true) {
      if (take("*")) {
        value = multiply(value, signed_factors());
      } else if (take("/")) {
        value = divide(value, signed_factors());
      } else {
        return value;
      }
    }
  }

  /// Reads any signs, and returns whether they make a minus.
  bool take_signs() {
    bool minus = false;
    while (at("+") || at("-")) {
      minus = minus != rest_.starts_with('-');
      rest_.remove_prefix(1);
    }
    return minus;
  }

  /// Reads factors that have no operator between them, such as 2\sqrt{3}\pi.
  Value signed_factors() {
    const bool minus = take_signs();
    Value value = power();
    while (at("(") || at("\\frac") || at("\\sqrt") || at("\\pi")) value = multiply(value, power());
    return minus ? negate(value) : value;
  }

  Value power() {
    Value base = operand();
    if (base.form == kInteger && take("\\frac")) base = mixed_number(base);
    if (!take("^")) return base;
    const bool minus = take_signs();
    const Value exponent = operand();
    return raise(base, minus ? negate(exponent) : exponent);
  }

  /// 2\frac{1}{3} is a sum, but 2\frac{\pi}{3} and (2)\frac{1}{3} are products.
  Value mixed_number(const Value& whole) {
    const Value top = argument();
    const Value bottom = argument();
    const auto is_count = [](const Value& value) {
      return value.form == kInteger && !value.number.is_negative();
    };
    const bool mixed = is_count(whole) && is_count(top) && is_count(bottom);
    return (mixed ? add : multiply)(whole, divide(top, bottom));
  }

  Value operand() {
    if (take("(")) return in_brackets(")");
    if (take("[")) return in_brackets("]");
    if (take("\\frac")) {
      const Value top = argument();
      return divide(top, argument());
    }
    if (take("\\sqrt")) {
      const Value degree = take("[") ? group("]") : Value{Rational(2), kInteger};
      return raise(argument(), divide({Rational(1), kInteger}, degree));
    }
    return at("{") || at("\\pi") ? argument() : literal();
  }

  Value in_brackets(std::string_view close) {
    ++open_brackets_;
    Value value = group(close);
    --open_brackets_;
    if (value.form == kInteger) value.form = kExact;
    return value;
  }

  /// Reads a command's argument, which without braces is one token, as in \frac12.
  Value argument() {
    if (take("{")) return group("}");
    if (take("\\pi")) return {Rational::near(std::numbers::pi_v<long double>), kApproximate};
    if (rest_.empty() || std::isdigit(static_cast<unsigned char>(rest_[0])) == 0) {
      throw NotANumber();
    }
    const int digit = rest_[0] - '0';
    rest_.remove_prefix(1);
    return {Rational(digit), kInteger};
  }

  Value literal() {
    // (1,100) is a pair, so a comma in brackets does not separate thousands.
    std::string text = take_grouped_digits(rest_, open_brackets_ > 0 ? " " : ", ");
    Value::Form form = kInteger;
    const auto take_part = [&](std::string_view mark) {
      if (!rest_.starts_with(mark)) return false;
      rest_.remove_prefix(mark.size());
      text.append(mark).append(take_digits(rest_));
      return true;
    };
    if (take_part(".")) form = kDecimal;
    for (const std::string_view mark : {"e-", "e+", "e", "E-", "E+", "E"}) {
      if (take_part(mark)) form = kDecimal;
    }
    const std::optional<Decimal> number = Decimal::parse(text);
    if (!number) throw NotANumber();
    return {Rational(*number), form};
  }

  std::string_view rest_;
  int depth_ = 0;
  int open_brackets_ = 0;
};

}  // namespace

Value evaluate_latex(std::string_view text) { return Evaluator(text).whole(); }

}  // namespace ebb::detail
