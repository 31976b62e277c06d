#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/files.h"
#include "core/settings/peer_names.h"
#include "trainer/import/job_draft.h"
#include "trainer/import/peer_settings.h"

namespace ebb::detail {

/// What a peer would use for a setting: the user's value, or else its default.
struct PeerValue {
  std::vector<std::string> items;  ///< Empty for null.
  std::string source;              ///< The setting as it was written, or "verl's default".
  bool given = false;

  explicit operator bool() const { return !items.empty(); }
  std::string text() const { return items.empty() ? "" : items[0]; }

  /// Whether it is there, and neither false nor 0.
  bool is_on() const;

  /// Null is 0. An InputError names the setting if the item is no number.
  double number(size_t item = 0) const;

  /// Another value from the same source.
  PeerValue as(const std::string& other) const { return {{other}, source, given}; }
  PeerValue as(double other) const;
};

/// Carries the peer's name for `key`, as `peer_names()` has it, over to the job.
struct Rule {
  enum class Form {
    kValue,
    kPositive,  ///< The peer turns it off with 0 or less.
    kPath,
    kModel,  ///< A path or a Hugging Face name.
  };

  std::string_view key;
  std::string_view fallback = {};  ///< The peer's default, where it is not Ebb's.
  Form form = Form::kValue;
  std::string_view words = {};  ///< For a choice: `theirs=ours`, with spaces between the pairs.
};

/// Settings that Ebb lacks.
struct Limit {
  std::string_view names;    ///< Patterns, with spaces between them.
  std::string_view neutral;  ///< The values, beside null, with which they do nothing.
  std::string_view reason;
};

/// The parts of an import's report.
struct ImportNotes {
  std::vector<std::string> lost;
  std::vector<std::string> to_check;
  std::vector<std::string> needless;
  std::vector<std::string> inactive;
};

/// A peer's settings on their way into a job. Each one ends up in the job or in the notes.
class Translation {
 public:
  /// `folder` is where the peer's relative paths start.
  Translation(Peer peer, PeerSettings settings, fs::path folder);

  /// Gives each setting whose name starts with `from` a name that starts with `to`.
  void rename(std::string_view from, std::string_view to);

  /// The first of `names` that was given. A `fallback` with spaces is a list.
  PeerValue take(std::string_view names, std::string_view fallback = {});

  /// The same for the peer's names of Ebb's `key`.
  PeerValue value_for(std::string_view key, std::string_view fallback = {});

  /// Whether any setting's name matches one of `patterns`.
  bool mentions(std::string_view patterns) const;

  /// Does nothing with null. A value of several items becomes a list.
  void set(const std::string& key, const PeerValue& value);
  void set(const std::string& key, const std::string& text, const std::string& comment);

  void carry(const Rule& rule);
  void carry(std::span<const Rule> rules);

  /// Carries every setting beneath one of `names` over to the same name beneath `key`.
  void carry_map(std::string_view names, const std::string& key);

  /// Ebb's word for a choice, from pairs as in a Rule. Without one it is null, and noted as lost.
  PeerValue choose(const PeerValue& value, std::string_view words);

  /// Makes each item absolute. With `may_be_name`, a Hugging Face name stays unless it is a folder.
  PeerValue as_path(PeerValue value, bool may_be_name = false) const;

  void lose(const PeerValue& value, const std::string& reason);
  void check(const std::string& sentence) { notes.to_check.push_back(sentence); }

  /// Notes the unused settings that match `patterns` as having no effect in the peer either.
  void skip_inactive(std::string_view patterns);

  /// Sorts all that is still unused into the notes.
  void finish(std::span<const Limit> limits, std::string_view needless);

  /// Sets `gpus`, if both values are numbers.
  void count_gpus(const PeerValue& machines, const PeerValue& each);

  const Peer& peer() const { return peer_; }
  std::string own_default() const { return std::string(peer_.name) + "'s default"; }

  JobDraft job;
  ImportNotes notes;
  std::string trainer;  ///< Which of the peer's trainers the settings are for.
  int64_t gpus = 0;     ///< How many the peer trains on, or 0 if that is not known.

 private:
  void note_gaps(const std::string& key, const std::string& text);

  Peer peer_;
  PeerSettings settings_;
  fs::path folder_;
};

}  // namespace ebb::detail
