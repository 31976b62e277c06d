#include "trainer/import/translation.h"

#include <algorithm>

#include "core/error.h"
#include "core/hub_names.h"
#include "core/text.h"
#include "trainer/import/open_text.h"
#include "trainer/import/shell_expressions.h"
#include "trainer/import/shell_syntax.h"

namespace ebb::detail {
namespace {

constexpr size_t kMaxSettings = 2000;
constexpr double kMaxGpus = 1 << 20;
constexpr size_t kMaxShownBytes = 200;
constexpr std::string_view kSecrets =
    "*wandb.key *use_wandb *hub_token *api_key *secret* *password*";

bool matches_any(const std::string& name, std::string_view patterns) {
  return std::ranges::any_of(split_names(patterns), [&](const std::string& pattern) {
    return matches_pattern(name, pattern);
  });
}

bool does_nothing(const PeerSetting& setting, std::string_view neutral) {
  if (setting.items.empty()) return true;
  const std::string text = lower_case(join(setting.items));
  return std::ranges::any_of(split_names(neutral), [&](const std::string& value) {
    return text == value || (to_number(text) && to_number(text) == to_number(value));
  });
}

}  // namespace

bool PeerValue::is_on() const {
  const std::string word = lower_case(text());
  return !items.empty() && word != "false" && word != "no" && word != "off" &&
         to_number(word) != 0.0;
}

double PeerValue::number(size_t item) const {
  if (items.empty()) return 0;
  require_input(item < items.size(), source, ": expected ", item + 1, " numbers, got ",
                items.size());
  std::string digits = items[item];
  std::erase(digits, '_');
  const std::optional<double> value = to_number(digits);
  require_input(value.has_value(), source, ": expected a number, got '", spell_gaps(items[item]),
                "'",
                gaps_of(digits).empty() ? ""
                                        : ". Set the script's variable in the environment, or "
                                          "give the setting after --");
  return *value;
}

PeerValue PeerValue::as(double other) const { return as(to_text(other)); }

Translation::Translation(Peer peer, PeerSettings settings, fs::path folder)
    : peer_(peer), folder_(std::move(folder)) {
  require_input(settings.size() <= kMaxSettings, "there are more than ", kMaxSettings, " settings");
  for (PeerSetting& setting : settings) {
    std::erase_if(settings_, [&](const PeerSetting& old) { return old.name == setting.name; });
    settings_.push_back(std::move(setting));
  }
}

void Translation::rename(std::string_view from, std::string_view to) {
  for (PeerSetting& setting : settings_) {
    if (setting.name.starts_with(from)) setting.name.replace(0, from.size(), to);
  }
}

PeerValue Translation::take(std::string_view names, std::string_view fallback) {
  for (const std::string& name : split_names(names)) {
    const auto found = std::ranges::find(settings_, name, &PeerSetting::name);
    if (found == settings_.end()) continue;
    found->used = true;
    return {found->items, spell_gaps(found->written), true};
  }
  return {split_names(fallback), own_default()};
}

PeerValue Translation::value_for(std::string_view key, std::string_view fallback) {
  const auto row = std::ranges::find(peer_names(), key, &PeerNames::key);
  require(row != peer_names().end(), "the table of the peers' names lacks ", key);
  return take((*row).*peer_.column, fallback);
}

bool Translation::mentions(std::string_view patterns) const {
  return std::ranges::any_of(
      settings_, [&](const PeerSetting& setting) { return matches_any(setting.name, patterns); });
}

void Translation::set(const std::string& key, const PeerValue& value) {
  if (!value) return;
  std::vector<std::string> scalars;
  for (const std::string& item : value.items) {
    note_gaps(key, item);
    const bool is_truth = item == "True" || item == "False";
    scalars.push_back(yaml_scalar(is_truth ? lower_case(item) : spell_gaps(item, true)));
  }
  job.set(key, scalars.size() == 1 ? scalars[0] : "[" + join(scalars) + "]", value.source);
}

void Translation::set(const std::string& key, const std::string& text, const std::string& comment) {
  set(key, {{text}, comment});
}

void Translation::note_gaps(const std::string& key, const std::string& text) {
  for (const std::string& gap : gaps_of(text)) {
    const std::string name = gap.starts_with("${") ? gap.substr(2, gap.size() - 3) : "";
    require_input(!to_number(name), key, " comes from the script's argument ", name,
                  ". Give the script's arguments after --");
    if (!name.empty() && shell_name_length(name) == name.size()) {
      check(concat(key, " takes ", name, " from the environment in which the job runs."));
    } else {
      notes.lost.push_back(
          concat(key, " holds ", gap, ", which only running the script would tell. Replace it."));
    }
  }
  if (without_unset_variables(text).find("${") != std::string::npos && !has_unknown_gap(text)) {
    check(key + " holds ${...}, which the job takes as plain text.");
  }
}

void Translation::carry(const Rule& rule) {
  PeerValue value = value_for(rule.key, rule.fallback);
  if (!rule.words.empty()) value = choose(value, rule.words);
  if (rule.form == Rule::Form::kPositive && gaps_of(value.text()).empty() && value.number() <= 0)
    return;
  if (rule.form == Rule::Form::kPath || rule.form == Rule::Form::kModel) {
    value = as_path(value, rule.form == Rule::Form::kModel);
  }
  set(std::string(rule.key), value);
}

void Translation::carry(std::span<const Rule> rules) {
  for (const Rule& rule : rules) carry(rule);
}

void Translation::carry_map(std::string_view names, const std::string& key) {
  for (const std::string& name : split_names(names)) {
    for (const PeerSetting& setting : settings_) {
      if (!setting.name.starts_with(name + ".")) continue;
      set(key + setting.name.substr(name.size()), take(setting.name));
    }
  }
}

PeerValue Translation::choose(const PeerValue& value, std::string_view words) {
  if (!value) return value;
  const std::string start = lower_case(join(value.items)) + "=";
  std::vector<std::string> known;
  for (const std::string& pair : split_names(words)) {
    if (pair == start) return {{}, value.source, value.given};
    if (pair.starts_with(start)) return value.as(pair.substr(start.size()));
    known.push_back(pair.substr(0, pair.find('=')));
  }
  lose(value, "Ebb has counterparts only for " + join(known));
  return {{}, value.source, value.given};
}

PeerValue Translation::as_path(PeerValue value, bool may_be_name) const {
  for (std::string& item : value.items) {
    std::error_code ignored;
    if (item.starts_with("~/")) {
      item.replace(0, 1, environment_variable("HOME").value_or(unset_variable_gap("HOME")));
    }
    const bool starts_with_gap = !gaps_of(item.substr(0, 1)).empty();
    const bool is_name = may_be_name && is_hub_name(without_unset_variables(item)) &&
                         !fs::exists(folder_ / item, ignored);
    if (starts_with_gap || is_name || item.find("://") != std::string::npos) continue;
    item = (folder_ / item).lexically_normal().string();
  }
  return value;
}

void Translation::lose(const PeerValue& value, const std::string& reason) {
  std::string shown = spell_gaps(join(value.items, ","));
  if (shown.size() > kMaxShownBytes) {
    shown.resize(kMaxShownBytes);
    shown.resize(std::min(shown.size(), find_invalid_utf8(shown)));  // The cut may split a letter.
    shown += "...";
  }
  if (matches_any(lower_case(value.source), kSecrets)) shown = "...";
  notes.lost.push_back(concat(value.source, "=", value ? shown : "null", ": ", reason, "."));
}

void Translation::count_gpus(const PeerValue& machines, const PeerValue& each) {
  const double count = to_number(machines.text()).value_or(0) * to_number(each.text()).value_or(0);
  if (count >= 1 && count <= kMaxGpus) gpus = static_cast<int64_t>(count);
}

void Translation::skip_inactive(std::string_view patterns) {
  for (PeerSetting& setting : settings_) {
    if (setting.used || !matches_any(setting.name, patterns)) continue;
    setting.used = true;
    notes.inactive.push_back(spell_gaps(setting.written));
  }
}

void Translation::finish(std::span<const Limit> limits, std::string_view needless) {
  for (const PeerSetting& setting : settings_) {
    if (setting.used) continue;
    const std::string written = spell_gaps(setting.written);
    const auto limit = std::ranges::find_if(
        limits, [&](const Limit& each) { return matches_any(setting.name, each.names); });
    if (limit != limits.end() && does_nothing(setting, limit->neutral)) {
      notes.inactive.push_back(written);
    } else if (limit == limits.end() && matches_any(setting.name, needless)) {
      notes.needless.push_back(written);
    } else {
      lose({setting.items, written},
           limit != limits.end() ? std::string(limit->reason) : "ebb import knows no counterpart");
    }
  }
}

}  // namespace ebb::detail
