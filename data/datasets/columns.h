#pragma once

#include "data/datasets/data_rule.h"
#include "data/records/records.h"

namespace ebb::datasets {

enum class Purpose { kPrompts, kDemonstrations, kPreferences, kFeedback };

inline const std::string kToolsColumn = "tools";
inline const std::string kVariablesColumn = "chat_template_kwargs";

/// The columns of one file that its examples come from. A response without a prompt is a whole
/// text or conversation.
struct Columns : ColumnKeys {
  /// Chooses by the names in `record`. An InputError says which key would settle a doubt.
  static Columns recognise(const Json& record, const DataRule& rule, Purpose purpose);

  /// "prompt: question, label: answer"
  std::string describe() const;

  /// Whether a column of this name is neither one of these nor ignored.
  bool leaves_free(const std::string& name) const;

  std::optional<std::string> prompt_detail;  ///< Alpaca's `input`, which follows the instruction.
  bool label_per_record = false;  ///< The first record has no label, so each is searched for one.
};

/// Passes every column that `Columns::recognise` might take, and the optional ones.
ColumnFilter candidate_columns(const DataRule& rule, Purpose purpose);

/// The columns that could hold the label of `record`, for a reward that reads labels.
std::vector<std::string> label_candidates(const Json& record);

/// Whether a column of this name holds whole conversations, as `messages` does.
bool holds_conversations(const std::string& name);

/// Null if there is no such field. Dots in `name` reach into objects.
const Json* find_field(const Json& record, const std::string& name);

/// The same, but a column's name may also have spaces or hyphens in place of underscores.
const Json* find_optional_field(const Json& record, const std::string& name);

/// If there is no such field, an InputError offers the others for `data.<role>_key`.
const Json& require_field(const Json& record, const std::string& name, const std::string& role);

}  // namespace ebb::datasets
