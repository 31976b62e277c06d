#pragma once

#include "data/datasets/columns.h"

namespace ebb::datasets {

/// Null or an empty string, which is all that CSV has for null.
bool is_blank(const Json& value);

/// One record, read through its file's columns. Prompts and responses are text or messages.
class Row {
 public:
  /// A table changes nested values: CSV holds them as JSON in a string, and Parquet gives each
  /// object the fields of all the others, as nulls.
  static bool is_table(const fs::path& file);

  Row(const Json& record, const Columns& columns, bool of_table)
      : record_(record), columns_(columns), of_table_(of_table) {}

  const Json& record() const { return record_; }
  const Columns& columns() const { return columns_; }
  bool is_of_table() const { return of_table_; }

  /// Null if the file has no prompts. A whole conversation is taken up to the user's last message,
  /// unless it ends with a tool's result.
  Json prompt() const;

  /// The same, but a conversation keeps all its messages.
  Json whole_prompt() const;

  /// Null if there is none, which is an InputError if one is `needed`.
  Json label(bool needed) const;

  Json completion() const;
  Json chosen() const { return response(*columns_.chosen, "chosen"); }
  Json rejected() const { return response(*columns_.rejected, "rejected"); }

  /// The job's variables for the chat template, overlaid with the record's own.
  Json template_variables(Json of_job) const;

  /// Returns null if the column is absent, blank or ignored, or holds the prompt or a response.
  const Json* optional_field(const std::string& column) const;

  /// Returns the list or object in an optional column, which may spell it as JSON text, or null.
  Json nested_value(const std::string& column) const;

 private:
  Json content(const std::string& column, const std::string& role) const;
  Json response(const std::string& column, const std::string& role) const;
  Json with_detail(Json prompt) const;
  Json tools() const;

  /// Undoes what the file's format did to a list or an object.
  void restore(Json& value) const;

  const Json& record_;
  const Columns& columns_;
  bool of_table_;
};

}  // namespace ebb::datasets
