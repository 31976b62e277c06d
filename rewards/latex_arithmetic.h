#pragma once

#include "rewards/rational.h"

namespace ebb::detail {

/// The value of an arithmetic expression, and what its spelling says about its precision.
struct Value {
  enum class Form {
    kInteger,      ///< An integer as it is written, such as -12.
    kDecimal,      ///< It has a decimal point or an exponent, so its writer may have rounded it.
    kExact,        ///< The result of exact arithmetic.
    kApproximate,  ///< The result of arithmetic with a root or pi, which have 18 digits.
  };

  Rational number;
  Form form;
};

/// Evaluates numbers, mixed numbers, + - * / ^, brackets, \frac, \over, \sqrt and \pi. A comma or a
/// space may separate thousands. Anything else is NotANumber, as is nesting more than 32 deep.
Value evaluate_latex(std::string_view text);

}  // namespace ebb::detail
