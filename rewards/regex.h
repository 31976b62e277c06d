#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

struct pcre2_real_code_8;

namespace ebb::rewards {

/// A PCRE2 pattern over UTF-8. Bytes that are not UTF-8 match nothing. A search that hits one of
/// PCRE2's limits is an Error.
class Regex {
 public:
  /// A bad pattern is an InputError.
  explicit Regex(const std::string& pattern);

  bool found_in(const std::string& text) const;

  /// How many capturing groups the pattern has.
  size_t groups() const;

  /// The first group of the last match in which that group takes part.
  std::optional<std::string> last_capture(const std::string& text) const;

  /// In `replacement`, $1 is the first group.
  std::string replace_all(const std::string& text, std::string_view replacement) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace ebb::rewards

namespace ebb::detail {

struct Rewrite {
  rewards::Regex from;
  std::string_view to;
};

/// Applies each rewrite to all of its matches, in the order of the list.
std::string rewritten(std::string text, const std::vector<Rewrite>& rewrites);

}  // namespace ebb::detail
