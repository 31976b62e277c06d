#include "trainer/import/shell_script.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <deque>
#include <set>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "trainer/import/open_text.h"
#include "trainer/import/shell_expressions.h"
#include "trainer/import/shell_syntax.h"

namespace ebb::detail {
namespace {

using Kind = ShellNode::Kind;

constexpr size_t kWorkPerNode = 32;
constexpr size_t kWorkPerParsedByte = 8;

bool is_any(const std::string& word, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, word) > 0;
}

/// The arguments after the command's name and its leading options.
Words operands_of(const Words& words) {
  return {std::find_if(words.begin() + 1, words.end(),
                       [](const std::string& word) { return !word.starts_with('-'); }),
          words.end()};
}

fs::path normal(const fs::path& path) {
  const fs::path result = path.lexically_normal();
  return result.has_filename() ? result : result.parent_path();
}

std::string date_as(const std::string& format) {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 256> text{};
  return {text.data(),
          std::strftime(text.data(), text.size(), format.c_str(), localtime_r(&now, &parts))};
}

/// What the command prints, if it is one of the few that scripts use to make names and paths.
std::optional<std::string> output_of(const Words& words, const fs::path& folder) {
  const std::string& name = words[0];
  const Words operands = operands_of(words);
  if (name == "echo") return join(operands, " ");
  if (name == "pwd") return folder.string();
  if (operands.size() != 1 || !gaps_of(operands[0]).empty()) return std::nullopt;
  const fs::path path = normal(operands[0]);
  if (name == "dirname") return path.has_parent_path() ? path.parent_path().string() : ".";
  if (name == "basename") return path.filename().string();
  if (is_any(name, {"realpath", "readlink"})) return normal(folder / path).string();
  if (name == "date" && operands[0].starts_with('+')) return date_as(operands[0].substr(1));
  return std::nullopt;
}

class Interpreter {
 public:
  explicit Interpreter(const std::function<bool(const Words&)>& is_wanted)
      : is_wanted_(is_wanted),
        words_([this](std::string_view command) { return substitute(command); }) {}

  ScriptCommand follow(const std::string& text, const std::string& name, const Words& arguments) {
    words_.variables = {{"0", {name}}, {"BASH_SOURCE", {name}}, {"@", arguments}};
    change_folder(fs::current_path());
    const ShellNode& script = parse(text);
    try {
      run(script);
    } catch (const InputError& error) {
      require_input(runs_ > 0, "line ", line_, ": ", error.what());
      note(concat("the script was not followed to its end, because ", error.what()));
    }
    require_input(runs_ > 0 || jump_ != Jump::kExit, "line ", line_,
                  ": the script exits before it trains", said_.empty() ? "" : ", saying '",
                  spell_gaps(said_), said_.empty() ? "" : "'",
                  ". Give its arguments after --, and its variables in the environment");
    if (runs_ > 1) {
      found_.notes.push_back(concat("The script starts ", runs_, " runs. The job is the first."));
    }
    if (runs_ > 0 && !words_.read_arguments) {
      found_.words.insert(found_.words.end(), arguments.begin(), arguments.end());
    }
    return found_;
  }

 private:
  enum class Jump { kNone, kContinue, kBreak, kReturn, kExit };

  /// The tree is kept, because it may define a function. Carriage returns are dropped, so that a
  /// script that was saved on Windows reads the same.
  const ShellNode& parse(std::string text, int first_line = 1) {
    words_.spend(kWorkPerParsedByte * text.size());
    std::erase(text, '\r');
    return trees_.emplace_back(parse_shell(text, first_line));
  }

  void note(const std::string& text) {
    const std::string whole = concat("Line ", line_, ": ", text, ".");
    if (noted_.insert(whole).second) found_.notes.push_back(whole);
  }

  void change_folder(const fs::path& folder) {
    folder_ = folder;
    words_.variables["PWD"] = {folder.string()};
  }

  /// Returns whether the command succeeds.
  bool run(const ShellNode& node) {
    if (jump_ != Jump::kNone) return true;
    words_.spend(kWorkPerNode);
    require_input(++depth_ <= 8 * kMaxShellDepth, "commands nest too deep");
    if (sourcing_ == 0) line_ = node.line;
    const bool succeeds = dispatch(node);
    --depth_;
    return succeeds;
  }

  bool dispatch(const ShellNode& node) {
    switch (node.kind) {
      case Kind::kCommand:
        return command(node.words);
      case Kind::kSequence:
        return sequence(node);
      case Kind::kChain:
        return chain(node);
      case Kind::kNot:
        return !run(node.children[0]);
      case Kind::kSubshell:
        return subshell(node.children[0]);
      case Kind::kIf:
        return conditional(node);
      case Kind::kCase:
        return choice(node);
      case Kind::kFor:
        return for_loop(node);
      case Kind::kWhile:
        return while_loop(node);
      case Kind::kFunction:
        functions_[node.words[0]] = node.children.data();
    }
    return true;
  }

  bool sequence(const ShellNode& node) {
    bool succeeds = true;
    for (const ShellNode& child : node.children) succeeds = run(child);
    return succeeds;
  }

  bool chain(const ShellNode& node) {
    const bool was_probing =
        std::exchange(probing_, probing_ || (capturing_ && !node.words.empty()));
    const int doubts = doubts_;
    bool succeeds = run(node.children[0]);
    for (size_t i = 0; i < node.words.size(); ++i) {
      if (succeeds == (node.words[i] == "&&")) succeeds = branch(node.children[i + 1], doubts);
    }
    probing_ = was_probing;
    return succeeds;
  }

  /// Runs what a condition chose. If there were doubts about the condition since `doubts`, the
  /// branch may not end the script: it is probably a check of the machine that the script is for.
  bool branch(const ShellNode& node, int doubts) {
    const bool doubted = doubts_ > doubts;
    const bool succeeds = run(node);
    if (doubted && (jump_ == Jump::kExit || jump_ == Jump::kReturn)) jump_ = Jump::kNone;
    return succeeds;
  }

  bool holds(const ShellNode& condition) {
    const bool was_probing = std::exchange(probing_, true);
    const bool result = run(condition);
    probing_ = was_probing;
    return result;
  }

  bool conditional(const ShellNode& node) {
    const int doubts = doubts_;
    for (size_t i = 0; i < node.children.size(); i += 2) {
      if (i + 1 == node.children.size()) return branch(node.children[i], doubts);
      if (holds(node.children[i])) return branch(node.children[i + 1], doubts);
    }
    return true;
  }

  bool choice(const ShellNode& node) {
    const int doubts = doubts_;
    const std::string subject = without_unset_variables(words_.text(node.words[0]));
    if (has_unknown_gap(subject)) assume({subject}, "match no case but *");
    for (const ShellNode& option : node.children) {
      for (const std::string& pattern : option.words) {
        if (matches_pattern(subject, words_.text(pattern))) return branch(option, doubts);
      }
    }
    return true;
  }

  /// Runs a loop's body, and returns whether the loop goes on.
  bool pass(const ShellNode& body) {
    run(body);
    const Jump jump = jump_;
    if (jump == Jump::kContinue || jump == Jump::kBreak) jump_ = Jump::kNone;
    return jump == Jump::kNone || jump == Jump::kContinue;
  }

  bool for_loop(const ShellNode& node) {
    if (node.words[0].starts_with("((")) {
      note("this loop is left out, because ebb import does not follow its form");
      return true;
    }
    for (const std::string& value : expanded({node.words.begin() + 1, node.words.end()})) {
      words_.variables[node.words[0]] = {value};
      if (!pass(node.children[0])) break;
    }
    return true;
  }

  /// A loop that waits for something, or that restarts training, is followed once.
  bool while_loop(const ShellNode& node) {
    const int doubts = doubts_;
    const int runs = runs_;
    while (holds(node.children[0]) && pass(node.children[1]) && doubts_ == doubts &&
           runs_ == runs) {
      continue;
    }
    return true;
  }

  bool subshell(const ShellNode& node) {
    for (const auto& [name, values] : words_.variables) words_.spend(join(values).size() / 8 + 1);
    const auto variables = words_.variables;
    const fs::path folder = folder_;
    const bool succeeds = run(node);
    words_.variables = variables;
    folder_ = folder;
    jump_ = Jump::kNone;
    return succeeds;
  }

  std::optional<std::string> substitute(std::string_view command) {
    const bool was_capturing = std::exchange(capturing_, true);
    const bool was_probing = std::exchange(probing_, false);
    std::optional<std::string> outer = std::exchange(output_, "");
    subshell(parse(std::string(command), line_));
    capturing_ = was_capturing;
    probing_ = was_probing;
    return std::exchange(output_, std::move(outer));
  }

  Words expanded(const Words& written) {
    Words all;
    for (const std::string& word : written) {
      std::ranges::move(words_.split(word), std::back_inserter(all));
    }
    return all;
  }

  bool command(const Words& written) {
    if (written.empty()) return true;
    if (is_any(written[0], {"[", "[[", "test"}) || written[0].starts_with("(("))
      return test(written);
    if (is_any(written[0], {"export", "local", "declare", "readonly", "typeset"})) {
      for (const std::string& word : written) words_.assign(word);
      return true;
    }
    const auto first = std::ranges::find_if(written, [](const std::string& word) {
      const std::string_view rest = std::string_view(word).substr(shell_name_length(word));
      return rest.size() == word.size() || !(rest.starts_with('=') || rest.starts_with("+="));
    });
    if (first == written.end()) {
      for (const std::string& word : written) words_.assign(word);
      return true;
    }
    const Words words = expanded({first, written.end()});
    return words.empty() || builtin(words) || program(words);
  }

  bool test(const Words& written) {
    const bool is_double = written[0] == "[[";
    TestResult result;
    if (written[0].starts_with("((")) {
      if (const auto value = words_.arithmetic(written[0])) result.holds = *value != 0;
    } else {
      Words operands;
      const auto end = written.end() - (written[0] == "test" || written.size() == 1 ? 0 : 1);
      for (const std::string& word : Words(written.begin() + 1, end)) {
        for (const std::string& part : is_double ? Words{words_.text(word)} : words_.split(word)) {
          operands.push_back(without_unset_variables(part));
        }
      }
      result = evaluate_test(operands, is_double, folder_);
    }
    if (result.asked_about_files) ++doubts_;
    if (!result.holds) assume(written, "be false");
    return result.holds.value_or(false);
  }

  void assume(const Words& words, const std::string& outcome) {
    ++doubts_;
    if (runs_ > 0) return;
    note(concat("ebb import runs nothing, so it takes `", spell_gaps(join(words, " ")), "` to ",
                outcome));
  }

  /// Carries out a command that changes the shell itself, and returns whether `words` is one.
  bool builtin(const Words& words) {
    static const std::map<std::string, Jump> kJumps = {{"continue", Jump::kContinue},
                                                       {"break", Jump::kBreak},
                                                       {"return", Jump::kReturn},
                                                       {"exit", Jump::kExit}};
    const std::string& name = words[0];
    const Words operands = operands_of(words);
    Words& arguments = words_.variables["@"];
    if (kJumps.contains(name)) {
      jump_ = kJumps.at(name);
    } else if (functions_.contains(name)) {
      call(*functions_.at(name), {words.begin() + 1, words.end()});
    } else if (name == "shift") {
      const double count = std::clamp(to_number(join(operands)).value_or(1), 0.0,
                                      static_cast<double>(arguments.size()));
      arguments.erase(arguments.begin(), arguments.begin() + static_cast<int64_t>(count));
    } else if (name == "set" && words.size() > 1 && words[1] == "--") {
      arguments = Words(words.begin() + 2, words.end());
    } else if (name == "unset") {
      for (const std::string& variable : operands) words_.variables[variable] = {};
    } else if (name == "cd" && operands.size() == 1) {
      enter(operands[0]);
    } else if (is_any(name, {"source", "."}) && !operands.empty()) {
      source(operands[0]);
    } else if (name == "eval") {
      run(parse(join({words.begin() + 1, words.end()}, " "), line_));
    } else {
      return is_any(name, {"true", ":", "set"});
    }
    return true;
  }

  void enter(const std::string& folder) {
    change_folder(normal(gaps_of(folder).empty() ? folder_ / folder : fs::path(folder)));
  }

  void call(const ShellNode& body, Words arguments) {
    const bool had_read = words_.read_arguments;
    Words outer = std::exchange(words_.variables["@"], std::move(arguments));
    run(body);
    words_.variables["@"] = std::move(outer);
    words_.read_arguments = had_read;
    if (jump_ == Jump::kReturn) jump_ = Jump::kNone;
  }

  void source(const std::string& file) {
    const ShellNode* script = nullptr;
    try {
      script = &parse(read_script(folder_ / spell_gaps(file)));
    } catch (const InputError& error) {
      return note(concat("any variables of ", spell_gaps(file), " are missing: ", error.what()));
    }
    ++sourcing_;
    Words outer = std::exchange(words_.variables["BASH_SOURCE"], {file});
    run(*script);
    words_.variables["BASH_SOURCE"] = std::move(outer);
    --sourcing_;
    if (jump_ == Jump::kReturn) jump_ = Jump::kNone;
  }

  /// A program is taken to succeed, unless a condition asks about it.
  bool program(const Words& words) {
    if (words[0] == "false") return false;
    if (const auto output = output_of(words, folder_)) {
      if (!capturing_ && words[0] == "echo") said_ += (said_.empty() ? "" : " ") + *output;
      if (capturing_) output_ = output_.value_or("") + *output;
      return true;
    }
    output_.reset();
    const auto shell = std::ranges::adjacent_find(words, [](const auto& one, const auto& next) {
      return is_any(one, {"bash", "sh", "/bin/bash", "/bin/sh"}) && is_any(next, {"-c", "-lc"});
    });
    if (words.end() - shell > 2) return subshell(parse(shell[2], line_));
    if (words[0].starts_with("--") || words[0].find('=') < words[0].find('[')) {
      note(spell_gaps(words[0].substr(0, words[0].find('='))) +
           " starts a command of its own, so neither bash nor the job gets it or what follows it. "
           "The line before it lacks a final backslash, or is a comment");
    } else if (is_wanted_(words)) {
      if (++runs_ == 1) found_ = {words, folder_, found_.notes};
    } else if (probing_) {
      // Later words may hold a secret.
      assume({words[0], words.size() > 1 && words[1].size() <= 2 ? words[1] + " ..." : "..."},
             "fail");
      return false;
    } else if (words[0] == "sleep") {
      ++doubts_;
    }
    said_.clear();
    return true;
  }

  const std::function<bool(const Words&)>& is_wanted_;
  ShellWords words_;
  std::deque<ShellNode> trees_;
  std::map<std::string, const ShellNode*> functions_;
  fs::path folder_;
  ScriptCommand found_;
  std::set<std::string> noted_;
  std::optional<std::string> output_;  // What a substitution has printed, unless it is unknown.
  std::string said_;                   // What the script has echoed since its last program.
  Jump jump_ = Jump::kNone;
  bool probing_ = false;    // Whether a condition is being followed.
  bool capturing_ = false;  // Whether a substitution is being followed.
  int doubts_ = 0;          // How many conditions might turn out otherwise in a real run.
  int runs_ = 0;
  int line_ = 0;
  int depth_ = 0;
  int sourcing_ = 0;
};

}  // namespace

ScriptCommand follow_script(const std::string& text, const std::string& name,
                            const Words& arguments,
                            const std::function<bool(const Words&)>& is_wanted) {
  return Interpreter(is_wanted).follow(text, name, arguments);
}

std::string read_script(const fs::path& file) {
  std::error_code failure;
  const uintmax_t bytes = fs::file_size(file, failure);
  require_input(failure || bytes <= kMaxScriptBytes, file.string(), ": a script may have at most ",
                format_bytes(kMaxScriptBytes));
  return read_text_file(file);
}

}  // namespace ebb::detail
