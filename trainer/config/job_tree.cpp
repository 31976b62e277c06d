#include "trainer/config/job_tree.h"

#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>

#include "core/error.h"
#include "core/settings/variables.h"
#include "core/text.h"
#include "trainer/config/saved_job.h"

namespace ebb {
namespace {

using Kind = JobNode::Kind;

constexpr int kMaxValues = 20'000;
constexpr int kMaxDepth = 32;
constexpr int64_t kMaxBytes = int64_t{1} << 20;

/// What a job has come to so far. Aliases and includes can make a short file very large.
class Size {
 public:
  void add_source(uintmax_t bytes, const std::string& origin) { add(source_, bytes, origin); }

  void add_value(size_t bytes, const std::string& origin) {
    require_input(++values_ <= kMaxValues, origin, ": the job has more than ", kMaxValues,
                  " keys and values");
    add(expanded_, bytes, origin);
  }

 private:
  static void add(uintmax_t& total, uintmax_t bytes, const std::string& origin) {
    total += bytes;
    require_input(total <= kMaxBytes, origin, ": with its includes and aliases, the job is over ",
                  "the limit of ", format_bytes(kMaxBytes));
  }

  int values_ = 0;
  uintmax_t source_ = 0;
  uintmax_t expanded_ = 0;
};

InputError too_deep(const std::string& origin) {
  return InputError(origin, ": values nest more than ", kMaxDepth, " deep");
}

/// At a token that starts no value, such as a stray comma, yaml-cpp finds empty documents for ever.
class ProgressCheck final : public YAML::EventHandler {
 public:
  static void run(const std::string& text) {
    std::istringstream stream(text);
    ProgressCheck check;
    for (YAML::Parser parser(stream); parser.HandleNextDocument(check);) continue;
  }

  void OnDocumentStart(const YAML::Mark& mark) override {
    if (mark.pos == last_start_) throw YAML::ParserException(mark, "a value cannot start here");
    if (++documents_ > kMaxValues) throw YAML::ParserException(mark, "expected one document");
    last_start_ = mark.pos;
  }

  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark&, YAML::anchor_t) override {}
  void OnAlias(const YAML::Mark&, YAML::anchor_t) override {}
  void OnScalar(const YAML::Mark&, const std::string&, YAML::anchor_t,
                const std::string&) override {}
  void OnSequenceStart(const YAML::Mark&, const std::string&, YAML::anchor_t,
                       YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const YAML::Mark&, const std::string&, YAML::anchor_t,
                  YAML::EmitterStyle::value) override {}
  void OnMapEnd() override {}

 private:
  int last_start_ = -1;
  int documents_ = 0;
};

const std::string kCommandLine = "command line";

JobNode* find_child(JobNode& parent, const std::string& key) {
  const auto found = std::ranges::find(parent.children, key, &JobNode::key);
  return found == parent.children.end() ? nullptr : &*found;
}

/// Maps merge key by key. Anything else is replaced.
void merge(JobNode& into, JobNode winner) {
  if (into.kind != Kind::kMap || winner.kind != Kind::kMap) {
    winner.key = into.key;
    into = std::move(winner);
    return;
  }
  into.origin = winner.origin;
  for (JobNode& child : winner.children) {
    if (JobNode* old = find_child(into, child.key)) {
      merge(*old, std::move(child));
    } else {
      into.children.push_back(std::move(child));
    }
  }
}

/// The likely cause of a syntax error on a line, of those that are hard to see. Empty if none is.
std::string hint_for(const std::string& text, int line_index) {
  std::istringstream lines(text);
  std::string line;
  for (int index = 0; index <= line_index && std::getline(lines, line); ++index) {
    if (line.starts_with("```")) return "; remove the Markdown code fences";
    if (index + 1 < line_index) continue;  // The parser may notice one line late.
    if (line.find('\t') < line.find_first_not_of(" \t")) return "; indent with spaces, not tabs";
    if (line.find(":\u00A0") != std::string::npos || line.starts_with("\u00A0")) {
      return concat("; line ", index + 1, " has a no-break space, where YAML needs a plain one");
    }
  }
  return "";
}

/// Turns YAML text into nodes. Without a file, the text is from the command line.
class Parser {
 public:
  Parser(fs::path file, Size& size) : file_(std::move(file)), size_(size) {}

  JobNode parse(const std::string& text) {
    try {
      ProgressCheck::run(text);
      std::vector<YAML::Node> documents = YAML::LoadAll(text);
      std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
      if (documents.empty()) return {.origin = origin(YAML::Mark())};
      require_input(documents.size() == 1, origin(documents.back().Mark()),
                    ": expected one YAML document, found ", documents.size());
      return convert(documents[0], documents[0].Mark(), 0);
    } catch (const YAML::DeepRecursion& error) {
      throw too_deep(origin(error.mark));
    } catch (const YAML::Exception& error) {
      throw InputError(origin(error.mark), ": bad YAML", file_.empty() ? " in '" + text + "'" : "",
                       ": ", error.msg, hint_for(text, error.mark.line));
    }
  }

 private:
  std::string origin(const YAML::Mark& mark) const {
    return file_.empty() ? kCommandLine : concat(file_.string(), ":", mark.line + 1);
  }

  JobNode convert(const YAML::Node& yaml, const YAML::Mark& mark, int depth) {
    JobNode node{.origin = origin(mark), .base = file_.parent_path()};
    if (depth > kMaxDepth) throw too_deep(node.origin);
    size_.add_value(yaml.Scalar().size(), node.origin);
    if (yaml.IsScalar()) {
      node.kind = Kind::kScalar;
      node.text = yaml.Scalar();
    } else if (yaml.IsSequence()) {
      node.kind = Kind::kList;
      for (const YAML::Node& item : yaml) {
        node.children.push_back(convert(item, item.Mark(), depth + 1));
        node.children.back().key = concat(node.children.size() - 1);
      }
    } else if (yaml.IsMap()) {
      node.kind = Kind::kMap;
      for (const auto& entry : yaml) {
        JobNode child = convert(entry.second, entry.first.Mark(), depth + 1);
        require_input(entry.first.IsScalar(), child.origin, ": expected a plain key");
        child.key = entry.first.Scalar();
        size_.add_value(child.key.size(), child.origin);
        require_input(node.find(child.key) == nullptr, child.origin, ": the key '", child.key,
                      "' appears twice");
        node.children.push_back(std::move(child));
      }
      apply_merge_key(node);
    }
    return node;
  }

  /// YAML's `<<`, which yaml-cpp leaves to its users.
  static void apply_merge_key(JobNode& map) {
    const JobNode* entry = map.find("<<");
    if (entry == nullptr) return;
    const std::vector<JobNode> sources =
        entry->kind == Kind::kList ? entry->children : std::vector{*entry};
    std::erase_if(map.children, [](const JobNode& child) { return child.key == "<<"; });
    for (const JobNode& source : sources) {
      require_input(source.kind == Kind::kMap, source.origin, ": expected a map after <<");
      for (const JobNode& child : source.children) {
        if (map.find(child.key) == nullptr) map.children.push_back(child);
      }
    }
  }

  fs::path file_;
  Size& size_;
};

JobNode read_with_includes(const fs::path& file, std::vector<fs::path> open_files, Size& size) {
  std::error_code failure;
  if (const uintmax_t bytes = fs::file_size(file, failure); !failure) size.add_source(bytes, file);
  JobNode own = Parser(file, size).parse(read_text_file(file));
  require_input(own.kind == Kind::kMap || (own.kind == Kind::kNull && !open_files.empty()),
                own.origin, ": expected keys and values, such as 'models: ...'");
  own.kind = Kind::kMap;
  const JobNode* entry = own.find("includes");
  if (entry == nullptr) return own;
  const std::vector<JobNode> includes = entry->kind == Kind::kList || entry->kind == Kind::kNull
                                            ? entry->children
                                            : std::vector{*entry};
  std::erase_if(own.children, [](const JobNode& child) { return child.key == "includes"; });

  open_files.push_back(fs::weakly_canonical(file));
  JobNode merged;
  for (const JobNode& include : includes) {
    require_input(include.kind == Kind::kScalar, include.origin, ": includes: expected file names");
    const fs::path path = include.base / include.expanded_text();
    require_input(fs::exists(path, failure), include.origin, ": includes: there is no file ",
                  path.string());
    require_input(open_files.size() <= kMaxDepth, include.origin, ": includes nest more than ",
                  kMaxDepth, " deep");
    require_input(std::ranges::count(open_files, fs::weakly_canonical(path)) == 0, include.origin,
                  ": includes: ", path.string(), " includes itself, in a cycle");
    merge(merged, read_with_includes(path, open_files, size));
  }
  merge(merged, std::move(own));
  return merged;
}

void apply_override(JobNode& root, const std::string& assignment, Size& size) {
  detail::refuse_token(assignment, kCommandLine);
  const size_t equals = assignment.find('=');
  require_input(equals != std::string::npos, kCommandLine, ": expected key=value, got '",
                assignment, "'");
  if (std::count(assignment.data(), assignment.data() + equals, '.') >= kMaxDepth) {
    throw too_deep(kCommandLine);
  }
  JobNode* node = &root;
  for (size_t begin = 0; begin <= equals;) {
    const size_t end = std::min(assignment.find('.', begin), equals);
    const std::string key = assignment.substr(begin, end - begin);
    require_input(!key.empty(), kCommandLine, ": '", assignment, "' has an empty key");
    if (node->kind == Kind::kNull) node->kind = key == "0" ? Kind::kList : Kind::kMap;
    if (node->find(key) == nullptr) {
      const bool extends = node->kind == Kind::kMap ||
                           (node->kind == Kind::kList && key == concat(node->children.size()));
      require_input(extends, kCommandLine, ": cannot set ", assignment.substr(0, equals), ": ",
                    assignment.substr(0, begin - 1), " is ",
                    node->kind == Kind::kList
                        ? concat("a list of ", node->children.size(), ", numbered from 0")
                        : "a single value");
      node->children.push_back({.key = key, .origin = kCommandLine});
    }
    node = find_child(*node, key);
    begin = end + 1;
  }
  merge(*node, Parser({}, size).parse(assignment.substr(equals + 1)));
}

}  // namespace

JobNode read_job_tree(const fs::path& file, const std::vector<std::string>& overrides) {
  Size size;
  JobNode root = read_with_includes(file, {}, size);
  if (detail::is_saved_job(file)) detail::restore_saved_job(root, file);
  for (const std::string& assignment : overrides) apply_override(root, assignment, size);
  return root;
}

}  // namespace ebb
