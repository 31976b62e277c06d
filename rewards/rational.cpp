#include "rewards/rational.h"

#include <openssl/bn.h>
#include <openssl/crypto.h>

#include <cmath>
#include <iomanip>
#include <utility>

#include "core/error.h"

namespace ebb::detail {
namespace {

using Integer = std::shared_ptr<BIGNUM>;

/// A number of this many bits is still within the range of a long double.
constexpr int kMaxBits = 16'300;

void check(bool succeeded) { require(succeeded, "OpenSSL's integer arithmetic failed"); }

BN_CTX* scratch() {
  thread_local const std::unique_ptr<BN_CTX, decltype(&BN_CTX_free)> context(BN_CTX_new(),
                                                                             BN_CTX_free);
  check(context != nullptr);
  return context.get();
}

Integer owned(BIGNUM* integer) {
  check(integer != nullptr);
  return {integer, BN_free};
}

Integer from_digits(const std::string& digits) {
  if (digits.size() > kMaxBits / 3) throw NotANumber();
  BIGNUM* integer = nullptr;
  BN_dec2bn(&integer, digits.c_str());
  return owned(integer);
}

Integer negated(const Integer& integer) {
  Integer result = owned(BN_dup(integer.get()));
  BN_set_negative(result.get(), BN_is_negative(integer.get()) == 0 ? 1 : 0);
  return result;
}

Integer sum(const Integer& left, const Integer& right) {
  Integer result = owned(BN_new());
  check(BN_add(result.get(), left.get(), right.get()) == 1);
  return result;
}

Integer product(const Integer& left, const Integer& right) {
  Integer result = owned(BN_new());
  check(BN_mul(result.get(), left.get(), right.get(), scratch()) == 1);
  return result;
}

/// `exponent` is not negative.
Integer raised(const Integer& base, const Integer& exponent) {
  const BN_ULONG times = BN_get_word(exponent.get());  // The largest word if it does not fit one.
  if (times > kMaxBits || times * BN_num_bits(base.get()) > uint64_t{2} * kMaxBits) {
    throw NotANumber();
  }
  Integer result = owned(BN_new());
  check(BN_exp(result.get(), base.get(), exponent.get(), scratch()) == 1);
  return result;
}

long double to_long_double(const Integer& integer) {
  const auto release = [](char* text) { OPENSSL_free(text); };
  const std::unique_ptr<char, decltype(release)> digits(BN_bn2dec(integer.get()), release);
  check(digits != nullptr);
  return std::strtold(digits.get(), nullptr);
}

}  // namespace

Rational::Rational(Integer numerator, Integer denominator)
    : numerator_(std::move(numerator)), denominator_(std::move(denominator)) {
  if (BN_is_zero(denominator_.get()) != 0 || BN_num_bits(numerator_.get()) > kMaxBits ||
      BN_num_bits(denominator_.get()) > kMaxBits) {
    throw NotANumber();
  }
  if (BN_is_negative(denominator_.get()) != 0) {
    numerator_ = negated(numerator_);
    denominator_ = negated(denominator_);
  }
}

Rational::Rational(int integer)
    : Rational(from_digits(std::to_string(integer)), from_digits("1")) {}

Rational::Rational(const Decimal& number)
    : Rational(from_digits((number.negative ? "-0" : "0") + number.digits), from_digits("1")) {
  const Rational exponent(from_digits(std::to_string(number.exponent)), denominator_);
  *this = *this * Rational(10).power(exponent);
}

Rational Rational::near(long double number) {
  if (!std::isnormal(number)) throw NotANumber();
  return Rational(*Decimal::parse(concat(std::setprecision(18), number)));
}

Rational Rational::operator-() const { return {negated(numerator_), denominator_}; }

Rational Rational::operator+(const Rational& other) const {
  return {sum(product(numerator_, other.denominator_), product(other.numerator_, denominator_)),
          product(denominator_, other.denominator_)};
}

Rational Rational::operator*(const Rational& other) const {
  return {product(numerator_, other.numerator_), product(denominator_, other.denominator_)};
}

Rational Rational::operator/(const Rational& other) const {
  return *this * Rational(other.denominator_, other.numerator_);
}

bool Rational::operator==(const Rational& other) const {
  return BN_cmp(product(numerator_, other.denominator_).get(),
                product(other.numerator_, denominator_).get()) == 0;
}

Rational Rational::power(const Rational& exponent) const {
  if (exponent.is_negative()) return Rational(denominator_, numerator_).power(-exponent);
  const Integer times = exponent.rounded().numerator_;
  return {raised(numerator_, times), raised(denominator_, times)};
}

Rational Rational::rounded() const {
  if (is_negative()) return -(-*this).rounded();
  const Integer quotient = owned(BN_new());
  const Integer remainder = owned(BN_new());
  check(BN_div(quotient.get(), remainder.get(), numerator_.get(), denominator_.get(), scratch()) ==
        1);
  const int past_half = BN_cmp(sum(remainder, remainder).get(), denominator_.get());
  const bool up = past_half > 0 || (past_half == 0 && BN_is_odd(quotient.get()) != 0);
  const Integer one = from_digits("1");
  return {up ? sum(quotient, one) : quotient, one};
}

bool Rational::is_zero() const { return BN_is_zero(numerator_.get()) != 0; }

bool Rational::is_negative() const { return BN_is_negative(numerator_.get()) != 0; }

long double Rational::approximate() const {
  return to_long_double(numerator_) / to_long_double(denominator_);
}

}  // namespace ebb::detail
