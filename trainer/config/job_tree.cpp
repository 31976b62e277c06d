#include "trainer/config/job_tree.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>

#include "core/error.h"
#include "core/text.h"

namespace ebb {
namespace {

using Kind = JobNode::Kind;

// Aliases and includes can make a short file very large.
constexpr int kMaxValues = 100'000;
constexpr int kMaxDepth = 32;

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

/// Turns YAML text into nodes. Without a file, the text is from the command line.
class Parser {
 public:
  Parser(fs::path file, int& values) : file_(std::move(file)), values_(values) {}

  JobNode parse(const std::string& text) {
    try {
      std::vector<YAML::Node> documents = YAML::LoadAll(text);
      std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
      if (documents.empty()) return {.origin = origin(YAML::Mark())};
      require_input(documents.size() == 1, origin(documents.back().Mark()),
                    ": expected one YAML document, found ", documents.size());
      return convert(documents[0], documents[0].Mark(), 0);
    } catch (const YAML::Exception& error) {
      throw InputError(origin(error.mark), ": bad YAML", file_.empty() ? " in '" + text + "'" : "",
                       ": ", error.msg);
    }
  }

 private:
  std::string origin(const YAML::Mark& mark) const {
    return file_.empty() ? kCommandLine : concat(file_.string(), ":", mark.line + 1);
  }

  JobNode convert(const YAML::Node& yaml, const YAML::Mark& mark, int depth) {
    JobNode node{.origin = origin(mark), .base = file_.parent_path()};
    require_input(depth <= kMaxDepth, node.origin, ": values nest more than ", kMaxDepth, " deep");
    require_input(++values_ <= kMaxValues, node.origin, ": the job has more than ", kMaxValues,
                  " values");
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
  int& values_;
};

JobNode read_with_includes(const fs::path& file, std::vector<fs::path> open_files, int& values) {
  JobNode own = Parser(file, values).parse(read_text_file(file));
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
    require_input(fs::exists(path), include.origin, ": includes: there is no file ", path.string());
    require_input(std::ranges::count(open_files, fs::weakly_canonical(path)) == 0, include.origin,
                  ": includes: ", path.string(), " includes itself, in a cycle");
    merge(merged, read_with_includes(path, open_files, values));
  }
  merge(merged, std::move(own));
  return merged;
}

void apply_override(JobNode& root, const std::string& assignment, int& values) {
  const size_t equals = assignment.find('=');
  require_input(equals != std::string::npos, kCommandLine, ": expected key=value, got '",
                assignment, "'");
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
  merge(*node, Parser({}, values).parse(assignment.substr(equals + 1)));
}

}  // namespace

const JobNode* JobNode::find(const std::string& child_key) const {
  const auto found = std::ranges::find(children, child_key, &JobNode::key);
  return found == children.end() ? nullptr : &*found;
}

std::string JobNode::expanded_text() const {
  std::string result;
  size_t done = 0;
  for (size_t open = 0; (open = text.find("${", done)) != std::string::npos;) {
    const size_t close = text.find('}', open);
    require_input(close != std::string::npos && text.find("${", open + 2) > close, origin, ": '",
                  text, "': expected ${NAME} or ${NAME:default}, not nested");
    const size_t colon = std::min(text.find(':', open), close);
    const std::string name = text.substr(open + 2, colon - open - 2);
    const auto value = environment_variable(name);
    require_input(value || colon < close, origin, ": the environment variable ", name,
                  " is not set, and has no default");
    result += text.substr(done, open - done) +
              (value ? *value : text.substr(colon + 1, close - colon - 1));
    done = close + 1;
  }
  return result + text.substr(done);
}

JobNode read_job_tree(const fs::path& file, const std::vector<std::string>& overrides) {
  int values = 0;
  JobNode root = read_with_includes(file, {}, values);
  for (const std::string& assignment : overrides) apply_override(root, assignment, values);
  return root;
}

}  // namespace ebb
