#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ebb::detail {

using Words = std::vector<std::string>;

/// Holds a script's variables, and expands its words as bash does, though not their globs and
/// braces. What cannot be known becomes a gap, as `open_text.h` describes.
class ShellWords {
 public:
  /// Gives the output of the command in `$(...)`, or nothing if it is not known.
  using Substitute = std::function<std::optional<std::string>(std::string_view)>;

  explicit ShellWords(Substitute substitute) : substitute_(std::move(substitute)) {}

  /// The words that `word` becomes as a command's argument.
  Words split(std::string_view word);

  /// The text that `word` becomes where it is not split, as in an assignment.
  std::string text(std::string_view word);

  /// Carries out `word` if it is an assignment.
  bool assign(std::string_view word);

  /// The value of the text in `((...))`.
  std::optional<double> arithmetic(std::string_view expression);

  /// Counts work, and throws an InputError once a script has taken too much.
  void spend(size_t amount);

  /// The script's own variables, each as an array. `@` holds its arguments. A name that is not
  /// here is looked up in the environment.
  std::map<std::string, Words> variables;

  /// Whether any of `$1`, `$@` and the like was expanded.
  bool read_arguments = false;

 private:
  class Fields;

  void expand(std::string_view word, bool quoted, Fields& fields);
  size_t expand_part(std::string_view word, size_t at, bool quoted, Fields& fields);
  size_t expand_dollar(std::string_view word, size_t at, bool quoted, Fields& fields);
  void expand_braces(std::string_view inside, bool quoted, Fields& fields);
  void expand_default(const std::string& name, std::string_view operation, const Words& values,
                      bool quoted, Fields& fields);
  std::optional<Words> edited(const Words& values, bool is_array, std::string_view operation);
  Words values_of(const std::string& name, std::string_view index);

  Substitute substitute_;
  size_t work_ = 0;
  int depth_ = 0;
};

}  // namespace ebb::detail
