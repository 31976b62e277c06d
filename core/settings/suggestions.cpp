#include "core/settings/suggestions.h"

#include <algorithm>
#include <iterator>

#include "core/edit_distance.h"
#include "core/error.h"
#include "core/settings/peer_names.h"
#include "core/text.h"

namespace ebb::detail {
namespace {

using Keys = std::vector<std::string>;

constexpr size_t kMostSuggestions = 3;
constexpr size_t kMostEdits = 3;

std::string leaf_of(const std::string& key) { return key.substr(key.rfind('.') + 1); }

template <typename Predicate>
Keys those(const Keys& keys, const Predicate& holds) {
  Keys found;
  std::ranges::copy_if(keys, std::back_inserter(found), holds);
  return found;
}

/// The keys that have the least `cost`.
template <typename Cost>
Keys cheapest(const Keys& keys, const Cost& cost) {
  if (keys.empty()) return {};
  const auto least = cost(std::ranges::min(keys, {}, cost));
  return those(keys, [&](const std::string& key) { return cost(key) == least; });
}

/// A slip changes case or hyphens, swaps two letters, or edits at most a quarter of a name.
bool is_slip_for(std::string typed, const std::string& name) {
  if (typed.size() > name.size() + kMostEdits) return false;
  typed = lower_case(typed);
  std::ranges::replace(typed, '-', '_');
  const size_t edits = edit_distance(typed, name);
  return edits <= std::min((std::max(typed.size(), name.size()) + 1) / 4, kMostEdits) ||
         (edits == 2 && std::ranges::is_permutation(typed, name));
}

bool has_words_of(const std::string& typed, const std::string& name) {
  const Keys words = split_names(name, '_');
  const Keys wanted = split_names(typed, '_');
  return !wanted.empty() && std::ranges::all_of(wanted, [&](const std::string& word) {
    return std::ranges::count(words, word) > 0;
  });
}

/// The candidates that share the most sections with `key`, so that a critic's key stays a critic's.
Keys closest_in_place(const std::string& key, const Keys& candidates) {
  const Keys path = split_names(key, '.');
  return cheapest(candidates, [&](const std::string& candidate) {
    const Keys other = split_names(candidate, '.');
    return path.end() - std::ranges::mismatch(path, other).in1;
  });
}

std::string question(Keys keys) {
  keys.resize(std::min(keys.size(), kMostSuggestions));
  return "did you mean " + join(keys, " or ") + "?";
}

/// Suggests the keys for which a peer has `name`, either whole or as the last part of its own name.
/// `key` is the unknown key. The result is empty if no peer has the name.
std::string from_peers(const std::string& key, const std::string& name, const Keys& known) {
  Keys keys;
  Keys peers;
  const auto add = [](Keys& all, const std::string& one) {
    if (std::ranges::count(all, one) == 0) all.push_back(one);
  };
  const auto matches = [&](const std::string& own) { return own == name || leaf_of(own) == name; };
  for (const Peer& peer : {kVerl, kOpenRlhf, kTrl}) {
    for (const PeerNames& row : peer_names()) {
      if (std::ranges::none_of(split_names(row.*peer.column), matches)) continue;
      std::string ours(row.key);
      if (key.starts_with("models.critic.") && ours.starts_with("models.policy.")) {
        ours.replace(0, std::string_view("models.policy").size(), "models.critic");
      }
      // The keys of these sections are read only in a job that has them.
      const bool is_optional = ours.starts_with("rewards.") || ours.starts_with("trackers.");
      if (!is_optional && std::ranges::count(known, ours) == 0) continue;
      add(keys, ours);
      add(peers, std::string(peer.name));
    }
  }
  if (keys.empty()) return "";
  if (key.starts_with("models.")) keys = closest_in_place(key, keys);
  return concat(question(keys), " It is called ", name, " in ", join(peers, " and "));
}

/// The same for a dotted name, which may be `name` itself or any key beneath it.
std::string from_peers_beneath(const std::string& name, const JobNode* node, const Keys& known) {
  std::string found = name.find('.') == std::string::npos ? "" : from_peers(name, name, known);
  if (node == nullptr || node->kind != JobNode::Kind::kMap) return found;
  for (const JobNode& child : node->children) {
    if (found.empty()) found = from_peers_beneath(name + "." + child.key, &child, known);
  }
  return found;
}

const JobNode* node_at(const JobNode& root, const std::string& key) {
  const JobNode* node = &root;
  for (const std::string& part : split_names(key, '.')) {
    if (node != nullptr) node = node->find(part);
  }
  return node;
}

/// Slips among the siblings; or else the same name elsewhere, and siblings that have all its words.
Keys close_keys(const std::string& key, const Keys& siblings, const Keys& known) {
  const std::string typed = leaf_of(key);
  const Keys slips =
      those(siblings, [&](const std::string& other) { return is_slip_for(typed, leaf_of(other)); });
  if (!slips.empty()) {
    return cheapest(slips, [&](const std::string& other) { return edit_distance(key, other); });
  }
  Keys found = closest_in_place(
      key, those(known, [&](const std::string& other) { return leaf_of(other) == typed; }));
  std::ranges::copy_if(siblings, std::back_inserter(found), [&](const std::string& other) {
    return has_words_of(typed, leaf_of(other));
  });
  return found;
}

}  // namespace

std::string parent_of(const std::string& key) {
  const size_t dot = key.rfind('.');
  return dot == std::string::npos ? "" : key.substr(0, dot);
}

std::string suggestion_for(const std::string& key, const JobNode& root, const Keys& known) {
  if (std::ranges::count(known, key) > 0) {
    return "a file nests its keys, and only the command line joins them with dots";
  }
  if (std::string found = from_peers_beneath(key, node_at(root, key), known); !found.empty()) {
    return found;
  }
  const std::string section = parent_of(key);
  Keys siblings =
      those(known, [&](const std::string& other) { return parent_of(other) == section; });
  if (section.empty()) siblings.emplace_back("includes");
  if (const Keys close = close_keys(key, siblings, known); !close.empty()) return question(close);
  if (std::string found = from_peers(key, leaf_of(key), known); !found.empty()) return found;
  if (siblings.empty()) return "a job has no such setting";
  std::ranges::transform(siblings, siblings.begin(), leaf_of);
  return concat(section.empty() ? "a job" : section, " takes ", join(siblings));
}

}  // namespace ebb::detail
