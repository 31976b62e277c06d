#include "data/datasets/record_batches.h"

#include <utility>

#include "core/progress_bar.h"

namespace ebb::detail {
namespace {

using datasets::Columns;

/// A batch is large enough to be worth a thread, and small enough to keep the threads evenly busy.
constexpr size_t kBatchBytes = size_t{256} << 10;

size_t approximate_bytes(const Json& value) {
  size_t bytes = sizeof(Json);
  if (value.is_string()) bytes += value.get_ref<const std::string&>().size();
  if (value.is_structured()) {
    for (const Json& item : value) bytes += approximate_bytes(item);
  }
  return bytes;
}

/// Returns 0 for what is not a regular file, which its reader refuses by name.
int64_t size_of(const fs::path& file) {
  std::error_code error;
  const uintmax_t size = fs::file_size(file, error);
  return error ? 0 : static_cast<int64_t>(size);
}

}  // namespace

void for_each_record_batch(const DataRule& rule, datasets::Purpose purpose, const std::string& noun,
                           const std::function<void(RecordBatch)>& visit) {
  const std::vector<fs::path> files = find_data_files(rule.files);
  int64_t total_bytes = 0;
  for (const fs::path& file : files) total_bytes += size_of(file);
  ProgressBar progress("tokenizing the " + noun + "s", 0, total_bytes);

  int64_t done_bytes = 0;
  std::string announced;
  for (const fs::path& file : files) {
    std::optional<Columns> columns;
    std::vector<RecordBatch::Record> records;
    size_t batch_bytes = 0;
    const auto flush = [&] {
      batch_bytes = 0;
      if (records.empty()) return;
      visit({*columns, datasets::Row::is_table(file), std::exchange(records, {})});
    };
    const auto add = [&](const Json& record, const std::string& origin) {
      if (!columns) {
        columns = with_context(origin, [&] { return Columns::recognise(record, rule, purpose); });
        if (std::exchange(announced, columns->describe()) != columns->describe()) {
          progress.clear();
          rule.report(log::Level::kInfo, concat(file.string(), ": taking the ", announced));
        }
      }
      records.push_back({record, origin});
      batch_bytes += approximate_bytes(record);
      if (batch_bytes >= kBatchBytes) flush();
    };
    const int64_t file_bytes = size_of(file);
    try {
      for_each_record(file, add, datasets::candidate_columns(rule, purpose), [&](double share) {
        progress.update(done_bytes + static_cast<int64_t>(share * file_bytes));
      });
    } catch (const InputError&) {
      flush();
      throw;
    }
    flush();
    require_input(columns.has_value(), file.string(), " has no ", noun, "s");
    done_bytes += file_bytes;
  }
}

}  // namespace ebb::detail
