#include "core/settings/section.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "core/dataset_name.h"
#include "core/hub_names.h"
#include "core/secrets.h"
#include "core/settings/byte_size.h"
#include "core/settings/suggestions.h"
#include "core/settings/variables.h"
#include "core/text.h"

namespace ebb {
namespace {

using Kind = JobNode::Kind;

/// YAML allows a plus sign, and underscores between digits.
template <typename T>
std::optional<T> to_number(std::string text) {
  std::erase(text, '_');
  const char* end = text.data() + text.size();
  T number{};
  const auto [stop, error] =
      std::from_chars(text.data() + (text.starts_with('+') ? 1 : 0), end, number);
  if (error != std::errc() || stop != end || !std::isfinite(number)) return std::nullopt;
  return number;
}

bool within(double number, Bounds bounds) {
  return (bounds.least_excluded ? number > bounds.least : number >= bounds.least) &&
         (bounds.most_excluded ? number < bounds.most : number <= bounds.most);
}

std::string describe(const std::string& kind, Bounds bounds) {
  std::vector<std::string> limits;
  const auto plain = [](double limit) { return format_fixed(limit, 0); };
  if (std::isfinite(bounds.least)) {
    limits.push_back((bounds.least_excluded ? "above " : "at least ") + plain(bounds.least));
  }
  if (std::isfinite(bounds.most)) {
    limits.push_back((bounds.most_excluded ? "below " : "at most ") + plain(bounds.most));
  }
  return limits.empty() ? kind : kind + " that is " + join(limits, " and ");
}

Json to_json(const JobNode& node) {
  if (node.kind == Kind::kNull) return nullptr;
  if (node.kind == Kind::kScalar) {
    std::string text = node.expanded_text();
    if (text.find_first_of("[{") != std::string::npos) return text;  // It may nest without end.
    const Json value = Json::parse(lower_case(text), nullptr, /*allow_exceptions=*/false);
    return value.is_boolean() || value.is_number() ? value : Json(text);
  }
  Json all = node.kind == Kind::kList ? Json::array() : Json::object();
  for (const JobNode& child : node.children) {
    (all.is_array() ? all.emplace_back() : all[child.key]) = to_json(child);
  }
  return all;
}

fs::path resolve(const fs::path& path, const std::string& key, const JobRecord& record) {
  std::error_code failure;
  fs::path resolved = fs::weakly_canonical(fs::absolute(path), failure);
  if (failure) record.refuse(key, concat("cannot use ", path.string(), ": ", failure.message()));
  return resolved;
}

/// "hf://..." if `text` names a data set on the hub. Only under `data` may it lack the scheme.
std::optional<std::string> dataset_name(const std::string& text, const fs::path& base,
                                        const std::string& key, const JobRecord& record) {
  const bool is_bare = key.starts_with("data.") && detail::is_bare_dataset_name(text, base);
  if (!is_bare && !text.starts_with(detail::kHubScheme)) return std::nullopt;
  std::string name = is_bare ? concat(detail::kHubScheme, text) : text;
  with_context(record.locate(key), [&] { detail::DatasetName::parse(name); });
  return name;
}

}  // namespace

std::string JobRecord::locate(const std::string& key) const {
  std::string given = key;
  while (!given.empty() && !origins.contains(given)) given = detail::parent_of(given);
  return origins.at(given) + ": " + key;
}

JobRecord Section::read_root(const JobNode& root, const Body& body) {
  JobRecord record{.origins = {{"", root.origin.substr(0, root.origin.rfind(':'))}}};
  Section(&root, "", "", record).read_map(body);
  for (const std::string& key : record.unknown_keys) {
    record.refuse(key, "unknown key; " + detail::suggestion_for(key, root, record.keys));
  }
  return record;
}

void Section::read_map(const Body& body) {
  if (node_ != nullptr && node_->kind != Kind::kMap) {
    record_.refuse(name_, "expected keys and values");
  }
  body(*this);
  if (node_ == nullptr) return;
  for (const JobNode& child : node_->children) {
    const std::string key = dotted(child.key);
    if (child.key.find('.') == std::string::npos && std::ranges::count(record_.keys, key) > 0) {
      continue;
    }
    record_.origins[key] = child.origin;
    record_.unknown_keys.push_back(key);
  }
}

void Section::section(const std::string& key, const Body& body) {
  const JobNode* child = take(key);
  record_.yaml += indent_ + key + ":\n";
  Section(child, dotted(key), indent_ + "  ", record_).read_map(body);
}

void Section::list(const std::string& key, const Body& body) {
  const JobNode* items = take(key);
  record_.yaml += indent_ + key + ":\n";
  if (items == nullptr) return;
  if (items->kind != Kind::kList) {
    record_.refuse(dotted(key), "expected a list, with '-' before each item");
  }
  for (const JobNode& item : items->children) {
    const std::string name = dotted(key) + "." + item.key;
    record_.origins[name] = item.origin;
    const size_t start = record_.yaml.size();
    Section(&item, name, indent_ + "    ", record_).read_map(body);
    record_.yaml.at(start + indent_.size() + 2) = '-';
  }
}

void Section::read_word(const std::string& key, std::string& value,
                        const std::vector<std::string>& words) {
  read(key, value);
  if (std::ranges::count(words, value) == 0) refuse_value(key, value, "one of " + join(words));
}

void Section::read_bytes(const std::string& key, std::optional<int64_t>& value) {
  if (const auto text = scalar(key)) {
    value = detail::parse_byte_size(*text);
    if (!value) refuse_value(key, *text, detail::kByteSizeExamples);
  }
  record(key, value ? format(*value) : "null");
}

void Section::read_path(const std::string& key, fs::path& value, bool from_working_directory) {
  if (const auto text = scalar(key)) {
    if (text->empty()) refuse_value(key, *text, "a path");
    value = (from_working_directory ? fs::path() : node_->find(key)->base) / *text;
  }
  if (!value.empty()) {
    value = resolve(value, dotted(key), record_);
    record_.paths[dotted(key)] = {value};
  }
  record(key, value.empty() ? "null" : format(value.string()));
}

void Section::read_model(const std::string& key, std::string& value) {
  if (const auto text = scalar(key)) {
    if (text->empty()) refuse_value(key, *text, "a folder or a Hugging Face name");
    const fs::path folder = node_->find(key)->base / *text;
    std::error_code ignored;
    value = is_hub_name(*text) && !fs::exists(folder, ignored)
                ? *text
                : resolve(folder, dotted(key), record_).string();
    record_.paths[dotted(key)] = {fs::path(value)};
  }
  record(key, value.empty() ? "null" : format(value));
}

const JobNode* Section::take(const std::string& key) {
  record_.keys.push_back(dotted(key));
  const JobNode* child = node_ != nullptr ? node_->find(key) : nullptr;
  if (child == nullptr || child->kind == Kind::kNull) return nullptr;
  record_.origins[dotted(key)] = child->origin;
  return child;
}

std::optional<std::string> Section::scalar(const std::string& key) {
  const JobNode* child = take(key);
  if (child == nullptr) return std::nullopt;
  return text_of(key, *child);
}

std::string Section::text_of(const std::string& key, const JobNode& node) const {
  if (node.kind != Kind::kScalar) {
    record_.refuse(dotted(key),
                   concat("expected a single value, got ", node.kind == Kind::kList  ? "a list"
                                                           : node.kind == Kind::kMap ? "a map"
                                                                                     : "none"));
  }
  std::string text = node.expanded_text();
  if (find_invalid_utf8(text) != std::string::npos) {
    record_.refuse(dotted(key), "the value is not UTF-8");
  }
  return text;
}

std::vector<const JobNode*> Section::items(const std::string& key) {
  const JobNode* given = take(key);
  if (given == nullptr) return {};
  if (given->kind != Kind::kList) return {given};
  std::vector<const JobNode*> all(given->children.size());
  std::ranges::transform(given->children, all.begin(), [](const JobNode& item) { return &item; });
  return all;
}

void Section::read_list(const std::string& key, std::vector<std::string>& values) {
  for (const JobNode* item : items(key)) values.push_back(text_of(key, *item));
  record(key, values.empty() ? "null" : Json(values).dump());
}

void Section::read_paths(const std::string& key, std::vector<fs::path>& values) {
  std::vector<std::string> written;
  for (const JobNode* item : items(key)) {
    const std::string text = text_of(key, *item);
    if (text.empty()) refuse_value(key, text, "a path");
    const auto name = dataset_name(text, item->base, dotted(key), record_);
    values.push_back(name ? fs::path(*name) : resolve(item->base / text, dotted(key), record_));
    record_.paths[dotted(key)].push_back(values.back());
    written.push_back(format(name ? text : values.back().string()));
  }
  record(key, written.empty()       ? "null"
              : written.size() == 1 ? written[0]
                                    : "[" + join(written) + "]");
}

std::string Section::secret_of(const std::string& key, const JobNode& node) {
  bool holds_secret = false;
  for (const detail::ValuePart& part : detail::split_at_variables(node.text, node.origin)) {
    if (part.variable.empty()) continue;
    if (const auto value = environment_variable(part.variable)) {
      detail::register_secret_with_parts(*value, "${" + part.variable + "}");
      holds_secret = true;
    } else if (!part.fallback) {
      record_.unset_secrets.push_back(detail::unset_variable_message(part.variable, node.origin));
      return node.text;
    }
  }
  std::string text = text_of(key, node);
  // This also hides a secret that is too short to be recognised alone.
  if (holds_secret) detail::register_secret(text, node.text);
  return text;
}

void Section::read_secret(const std::string& key, std::optional<std::string>& value) {
  const JobNode* given = take(key);
  if (given != nullptr) value = secret_of(key, *given);
  record_as_written(key, given != nullptr ? format(given->text) : "null");
}

void Section::read_secret_list(const std::string& key, std::vector<std::string>& values) {
  std::vector<std::string> written;
  for (const JobNode* item : items(key)) {
    values.push_back(secret_of(key, *item));
    written.push_back(format(item->text));
  }
  record_as_written(key, written.empty() ? "null" : "[" + join(written, ",") + "]");
}

void Section::read_object(const std::string& key, Json& value) {
  if (const JobNode* given = take(key)) {
    if (given->kind != Kind::kMap) record_.refuse(dotted(key), "expected keys and values");
    value = to_json(*given);
  }
  record(key, value.dump(-1, ' ', false, Json::error_handler_t::replace));
}

bool Section::has(const std::string& key) const {
  const JobNode* child = node_ != nullptr ? node_->find(key) : nullptr;
  return child != nullptr && child->kind != Kind::kNull;
}

void Section::record(const std::string& key, const std::string& value) {
  record_as_written(key, detail::escape_variables(value));
}

void Section::record_as_written(const std::string& key, const std::string& value) {
  record_.yaml += indent_ + key + ": " + value + "\n";
  record_.values[dotted(key)] = value;
}

void Section::refuse_value(const std::string& key, const std::string& text,
                           const std::string& expected) const {
  record_.refuse(dotted(key), concat("expected ", expected, ", got '", text, "'"));
}

void Section::parse(const std::string& key, const std::string& text, Bounds /*bounds*/,
                    bool& value) const {
  const std::string word = lower_case(text);
  value = word == "true" || word == "yes" || word == "on";
  if (!value && word != "false" && word != "no" && word != "off") {
    refuse_value(key, text, "true or false");
  }
}

void Section::parse(const std::string& key, const std::string& text, Bounds bounds,
                    int64_t& value) const {
  std::optional<int64_t> number = to_number<int64_t>(text);
  const std::optional<double> real = to_number<double>(text);
  if (!number && real && std::abs(*real) < 0x1p53 && *real == std::floor(*real)) {
    number = std::llround(*real);
  }
  if (!number || !within(*real, bounds)) {
    refuse_value(key, text, describe("a whole number", bounds));
  }
  value = *number;
}

void Section::parse(const std::string& key, const std::string& text, Bounds bounds,
                    double& value) const {
  const std::optional<double> number = to_number<double>(text);
  if (!number || !within(*number, bounds)) refuse_value(key, text, describe("a number", bounds));
  value = *number;
}

void Section::parse(const std::string& /*key*/, const std::string& text, Bounds /*bounds*/,
                    std::string& value) const {
  value = text;
}

std::string Section::format(double value) {
  std::array<char, 32> digits{};
  std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
  // Python's YAML reads an exponent without a point as text.
  if (text.find('.') == std::string::npos) text.insert(std::min(text.find('e'), text.size()), ".0");
  return text;
}

std::string Section::format(const std::string& value) {
  return Json(value).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace ebb
