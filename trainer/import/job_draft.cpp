#include "trainer/import/job_draft.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "core/json.h"
#include "core/settings/peer_names.h"
#include "core/terminal_text.h"
#include "core/text.h"

namespace ebb::detail {
namespace {

constexpr size_t kLineWidth = 100;
constexpr size_t kCommentColumn = 40;
constexpr std::array<std::string_view, 13> kSections = {
    "output_dir", "seed",    "algorithm", "models",     "rewards",    "tools",   "environment",
    "data",       "rollout", "train",     "validation", "checkpoint", "trackers"};

bool is_index(const std::string& key) {
  return key.find_first_not_of("0123456789") == std::string::npos;
}

}  // namespace

void JobDraft::set(const std::string& key, const std::string& yaml, const std::string& comment) {
  Entry* entry = &root_;
  for (const std::string& part : split_names(key, '.')) {
    const auto found = std::ranges::find(entry->children, part, &Entry::key);
    entry = found != entry->children.end() ? &*found : &entry->children.emplace_back(Entry{part});
  }
  entry->yaml = yaml;
  entry->comment = comment;
}

bool JobDraft::has(const std::string& key) const {
  const Entry* entry = &root_;
  for (const std::string& part : split_names(key, '.')) {
    const auto found = std::ranges::find(entry->children, part, &Entry::key);
    if (found == entry->children.end()) return false;
    entry = &*found;
  }
  return true;
}

std::string JobDraft::yaml() const {
  std::vector<Entry> sections = root_.children;
  std::ranges::sort(sections, {},
                    [](const Entry& entry) { return std::ranges::find(kSections, entry.key); });
  std::string text;
  for (const Entry& section : sections) write(section, "", text);
  return text;
}

void JobDraft::write(const Entry& entry, const std::string& start, std::string& text) {
  std::string next = std::string(start.size() + 2, ' ');
  if (is_index(entry.key) && !entry.children.empty()) {
    next = start + "- ";
  } else {
    std::string line = start + yaml_scalar(entry.key) + ":";
    if (entry.children.empty()) line += " " + entry.yaml;
    if (!entry.comment.empty()) {
      line.resize(std::max(line.size(), kCommentColumn - 2), ' ');
      line += "  # " + on_one_line(entry.comment);
    }
    text += line + "\n";
  }
  for (const Entry& child : entry.children) {
    write(child, next, text);
    next.assign(next.size(), ' ');
  }
}

std::string yaml_scalar(const std::string& text) {
  const bool has_plain_letters = std::ranges::all_of(text, [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_./+-").find(static_cast<char>(letter)) != std::string::npos;
  });
  if (has_plain_letters && !text.empty() && text != "-" && lower_case(text) != "null") return text;
  return escape_control_characters(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace));
}

std::string on_one_line(const std::string& text) {
  std::string line;
  for (const char letter : escape_control_characters(text)) {
    line += letter == '\n' ? "\\n" : std::string(1, letter);
  }
  return line;
}

std::string yaml_comment(const std::string& text, const std::string& bullet) {
  std::string lines;
  std::string line = "#" + bullet;
  const size_t margin = line.size();
  for (const std::string& word : split_names(on_one_line(text))) {
    if (line.size() > margin && line.size() + 1 + word.size() > kLineWidth) {
      lines += line + "\n";
      line = "#" + std::string(bullet.size(), ' ');
    }
    line += " " + word;
  }
  return lines + line + "\n";
}

}  // namespace ebb::detail
