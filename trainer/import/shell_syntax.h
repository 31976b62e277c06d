#pragma once

#include <string>
#include <string_view>
#include <vector>

/// Parses the part of bash that launch scripts use.
namespace ebb::detail {

/// How deep commands, quotes and substitutions may nest.
inline constexpr int kMaxShellDepth = 64;

/// A command. Its words are as they were written, with their quotes. Redirections are left out.
struct ShellNode {
  enum class Kind {
    kCommand,   ///< `words`.
    kSequence,  ///< `children`, one after another. A pipeline is one too.
    kChain,     ///< `children`, with `&&` or `||` from `words` between them.
    kNot,
    kSubshell,
    kIf,        ///< `children` are conditions and bodies in turn, and perhaps a last body.
    kCase,      ///< `words` is the subject. Each child is a sequence whose `words` are patterns.
    kFor,       ///< `words` are the variable and its values.
    kWhile,     ///< `children` are the condition and the body.
    kFunction,  ///< `words` is the name.
  };

  Kind kind = Kind::kCommand;
  int line = 0;
  std::vector<std::string> words;
  std::vector<ShellNode> children;
};

/// An InputError starts with "line N".
ShellNode parse_shell(std::string_view text, int first_line = 1);

/// The words of an array's elements, without the comments among them.
std::vector<std::string> parse_shell_words(std::string_view text);

/// The end of what starts at `at`: an escape, a quoted text, a substitution, a group in
/// parentheses, or else one byte.
size_t end_of_shell_part(std::string_view text, size_t at, int depth = 0);

/// The length of the variable's name that `text` starts with.
size_t shell_name_length(std::string_view text);

}  // namespace ebb::detail
