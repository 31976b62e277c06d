#pragma once

#include <exception>
#include <memory>

#include "rewards/decimal.h"

struct bignum_st;

namespace ebb::detail {

/// Thrown for text that has no value as a number: it is not arithmetic, it divides by zero, or its
/// value is too large to compute.
class NotANumber : public std::exception {};

/// An exact fraction, built on OpenSSL's integers. Its numerator and denominator are limited to
/// about 4,900 digits each, which keeps every operation quick. It is not kept in lowest terms.
class Rational {
 public:
  explicit Rational(const Decimal& number);
  explicit Rational(int integer);

  /// Keeps 18 significant digits of `number`.
  static Rational near(long double number);

  Rational operator-() const;
  Rational operator+(const Rational& other) const;
  Rational operator*(const Rational& other) const;
  Rational operator/(const Rational& other) const;
  bool operator==(const Rational& other) const;

  /// `exponent` must be an integer.
  Rational power(const Rational& exponent) const;

  /// The nearest integer. A tie goes to the even one.
  Rational rounded() const;

  bool is_zero() const;
  bool is_negative() const;
  bool is_integer() const { return *this == rounded(); }
  long double approximate() const;

 private:
  using Integer = std::shared_ptr<bignum_st>;

  Rational(Integer numerator, Integer denominator);

  Integer numerator_;
  Integer denominator_;  // Always positive.
};

}  // namespace ebb::detail
