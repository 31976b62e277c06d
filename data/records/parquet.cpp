#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/float16.h>
#include <parquet/arrow/reader.h>

#include <array>
#include <charconv>
#include <cmath>
#include <numeric>
#include <set>

#include "core/error.h"
#include "core/text.h"
#include "data/records/formats.h"

namespace ebb::records {
namespace {

constexpr int64_t kBatchRows = 256;

Json to_json(const arrow::Array& array, int64_t row, size_t depth);

template <typename Typed>
auto value_at(const arrow::Array& array, int64_t row) {
  return static_cast<const Typed&>(array).GetView(row);
}

Json finite(double number) {
  require_input(std::isfinite(number), "a number is NaN or infinite; write null");
  return number;
}

/// The shortest decimal that gives this float, as a CSV file has it: 0.1, and not 0.100000001.
double as_written(float number) {
  std::array<char, 32> digits{};
  double value = number;
  std::from_chars(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr, value);
  return value;
}

/// Some writers store text as plain bytes.
Json text(std::string_view bytes) {
  require_input(find_invalid_utf8(bytes) == std::string_view::npos, "not UTF-8 text");
  return bytes;
}

template <typename List>
Json list_to_json(const arrow::Array& array, int64_t row, size_t depth) {
  const auto& list = static_cast<const List&>(array);
  Json items = Json::array();
  for (int64_t i = 0; i < list.value_length(row); ++i) {
    items.push_back(to_json(*list.values(), list.value_offset(row) + i, depth + 1));
  }
  return items;
}

Json map_to_json(const arrow::MapArray& map, int64_t row, size_t depth) {
  JsonMembers members;
  for (int64_t at = map.value_offset(row); at < map.value_offset(row + 1); ++at) {
    const Json key = to_json(*map.keys(), at, depth + 1);
    members.emplace_back(key.is_string() ? key.get<std::string>() : key.dump(),
                         to_json(*map.items(), at, depth + 1));
  }
  return make_json_object(std::move(members));
}

Json struct_to_json(const arrow::StructArray& fields, int64_t row, size_t depth) {
  JsonMembers members;
  for (int i = 0; i < fields.num_fields(); ++i) {
    members.emplace_back(text(fields.type()->field(i)->name()).get<std::string>(),
                         to_json(*fields.field(i), row, depth + 1));
  }
  return make_json_object(std::move(members));
}

/// An `arrow.json` object or list stays JSON text, as in a CSV cell. That tells its own nulls from
/// those which Parquet fills into structs.
Json extension_to_json(const arrow::ExtensionArray& array, int64_t row, size_t depth) {
  Json stored = to_json(*array.storage(), row, depth);
  if (array.extension_type()->extension_name() != "arrow.json" || !stored.is_string())
    return stored;
  Json value = parse_json(stored.get_ref<const std::string&>(), "the JSON in it");
  return value.is_structured() ? stored : value;
}

Json to_json(const arrow::Array& array, int64_t row, size_t depth) {
  using arrow::Type;
  require_input(depth <= kMaxJsonDepth, "nested more than ", kMaxJsonDepth, " deep");
  if (array.IsNull(row)) return nullptr;
  switch (array.type_id()) {
    case Type::BOOL:
      return value_at<arrow::BooleanArray>(array, row);
    case Type::INT8:
      return value_at<arrow::Int8Array>(array, row);
    case Type::INT16:
      return value_at<arrow::Int16Array>(array, row);
    case Type::INT32:
      return value_at<arrow::Int32Array>(array, row);
    case Type::INT64:
      return value_at<arrow::Int64Array>(array, row);
    case Type::UINT8:
      return value_at<arrow::UInt8Array>(array, row);
    case Type::UINT16:
      return value_at<arrow::UInt16Array>(array, row);
    case Type::UINT32:
      return value_at<arrow::UInt32Array>(array, row);
    case Type::UINT64:
      return value_at<arrow::UInt64Array>(array, row);
    case Type::HALF_FLOAT:
      return finite(
          arrow::util::Float16::FromBits(value_at<arrow::HalfFloatArray>(array, row)).ToDouble());
    case Type::FLOAT:
      return finite(as_written(value_at<arrow::FloatArray>(array, row)));
    case Type::DOUBLE:
      return finite(value_at<arrow::DoubleArray>(array, row));
    case Type::STRING:
    case Type::BINARY:
      return text(value_at<arrow::BinaryArray>(array, row));
    case Type::LARGE_STRING:
    case Type::LARGE_BINARY:
      return text(value_at<arrow::LargeBinaryArray>(array, row));
    case Type::STRING_VIEW:
    case Type::BINARY_VIEW:
      return text(value_at<arrow::BinaryViewArray>(array, row));
    case Type::FIXED_SIZE_BINARY:
      return text(value_at<arrow::FixedSizeBinaryArray>(array, row));
    case Type::LIST:
      return list_to_json<arrow::ListArray>(array, row, depth);
    case Type::LARGE_LIST:
      return list_to_json<arrow::LargeListArray>(array, row, depth);
    case Type::FIXED_SIZE_LIST:
      return list_to_json<arrow::FixedSizeListArray>(array, row, depth);
    case Type::MAP:
      return map_to_json(static_cast<const arrow::MapArray&>(array), row, depth);
    case Type::STRUCT:
      return struct_to_json(static_cast<const arrow::StructArray&>(array), row, depth);
    case Type::DICTIONARY: {
      const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
      const int64_t code = coded.GetValueIndex(row);
      require_input(code >= 0 && code < coded.dictionary()->length(), "a category is unknown");
      return to_json(*coded.dictionary(), code, depth);
    }
    case Type::EXTENSION:
      return extension_to_json(static_cast<const arrow::ExtensionArray&>(array), row, depth);
    default: {
      const auto scalar = array.GetScalar(row);
      require_input(
          scalar.ok() && (arrow::is_temporal(array.type_id()) ||
                          arrow::is_decimal(array.type_id()) || array.type_id() == Type::DURATION),
          "values of type ", array.type()->ToString(), " are not supported");
      return (*scalar)->ToString();
    }
  }
}

class ParquetFile {
 public:
  ParquetFile(const fs::path& file, const ColumnFilter& wanted) : file_(file) {
    // Together these keep a few pages in memory, however large a row group is.
    parquet::ReaderProperties pages;
    pages.enable_buffered_stream();
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties batches(/*use_threads=*/false);
    batches.set_pre_buffer(false);
    batches.set_batch_size(kBatchRows);
    parquet::arrow::FileReaderBuilder builder;
    check(builder.OpenFile(file, /*memory_map=*/false, pages));
    reader_ = checked(builder.properties(batches)->Build());
    choose_columns(wanted);
  }

  void read(const RecordVisitor& visit, const ReadProgress& progress) {
    std::vector<int> row_groups(reader_->num_row_groups());
    std::iota(row_groups.begin(), row_groups.end(), 0);
    const auto batches = checked(reader_->GetRecordBatchReader(row_groups, wanted_leaves_));
    const int64_t promised = reader_->parquet_reader()->metadata()->num_rows();
    int64_t rows = 0;
    while (const auto batch = checked(batches->Next())) {
      check(batch->Validate());
      if (progress && rows < promised) progress(1.0 * rows / promised);
      for (int64_t row = 0; row < batch->num_rows(); ++row) {
        const std::string origin = row_origin(file_, ++rows);
        visit(make_record(*batch, row, origin), origin);
      }
    }
    require_input(rows == promised, file_.string(), ": is damaged: it has ", rows, " of its ",
                  promised, " rows");
  }

 private:
  struct Column {
    std::string name;
    bool wanted;
  };

  void check(const arrow::Status& status) const {
    require_input(status.ok(), file_.string(), ": cannot be read as Parquet: ", status.message());
  }

  template <typename Value>
  Value checked(arrow::Result<Value> result) const {
    check(result.status());
    return result.MoveValueUnsafe();
  }

  /// Parquet stores each leaf of a nested column apart, and is asked for leaves.
  void choose_columns(const ColumnFilter& wanted) {
    const parquet::SchemaDescriptor& schema = *reader_->parquet_reader()->metadata()->schema();
    std::set<std::string> seen;
    for (int leaf = 0; leaf < schema.num_columns(); ++leaf) {
      const parquet::schema::Node* root = schema.GetColumnRoot(leaf);
      if (leaf == 0 || root != schema.GetColumnRoot(leaf - 1)) {
        const std::string& name = root->name();
        require_input(find_invalid_utf8(name) == std::string::npos, file_.string(),
                      ": a column's name is not UTF-8");
        require_input(seen.insert(name).second, file_.string(), ": two columns are named '", name,
                      "'");
        columns_.push_back({name, !wanted || wanted(name)});
      }
      if (columns_.back().wanted) wanted_leaves_.push_back(leaf);
    }
  }

  Json make_record(const arrow::RecordBatch& batch, int64_t row, const std::string& origin) const {
    JsonMembers members;
    int read_column = 0;
    for (const Column& column : columns_) {
      Json& value = members.emplace_back(column.name, nullptr).second;
      if (!column.wanted) continue;
      value = with_context(origin + ": '" + column.name + "'",
                           [&] { return to_json(*batch.column(read_column++), row, 1); });
    }
    return make_json_object(std::move(members));
  }

  fs::path file_;
  std::unique_ptr<parquet::arrow::FileReader> reader_;
  std::vector<Column> columns_;
  std::vector<int> wanted_leaves_;
};

}  // namespace

void read_parquet(const fs::path& file, const RecordVisitor& visit, const ColumnFilter& wanted,
                  const ReadProgress& progress) {
  ParquetFile(file, wanted).read(visit, progress);
}

}  // namespace ebb::records
