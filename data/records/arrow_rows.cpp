#include "data/records/arrow_rows.h"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/util/float16.h>

#include <array>
#include <charconv>
#include <cmath>

#include "core/error.h"
#include "core/text.h"
#include "data/records/formats.h"
#include "data/records/text_stream.h"

namespace ebb::detail {
namespace {

/// What one record may still take. A few bytes of a file can stand for billions of values.
struct Budget {
  Budget nested() const { return {bytes_left, depth + 1}; }

  void spend(int64_t bytes) const {
    *bytes_left -= bytes;
    if (*bytes_left >= 0) return;
    throw InputError("the record is over the limit of ", format_bytes(records::kMaxRecordBytes));
  }

  int64_t* bytes_left;
  size_t depth = 1;
};

Json to_json(const arrow::Array& array, int64_t row, Budget budget);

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
Json text(std::string_view bytes, Budget budget) {
  budget.spend(std::ssize(bytes));
  require_input(find_invalid_utf8(bytes) == std::string_view::npos, "not UTF-8 text");
  return bytes;
}

template <typename List>
Json list_to_json(const arrow::Array& array, int64_t row, Budget budget) {
  const auto& list = static_cast<const List&>(array);
  Json items = Json::array();
  for (int64_t i = 0; i < list.value_length(row); ++i) {
    items.push_back(to_json(*list.values(), list.value_offset(row) + i, budget.nested()));
  }
  return items;
}

Json map_to_json(const arrow::MapArray& map, int64_t row, Budget budget) {
  JsonMembers members;
  for (int64_t at = map.value_offset(row); at < map.value_offset(row + 1); ++at) {
    const Json key = to_json(*map.keys(), at, budget.nested());
    members.emplace_back(key.is_string() ? key.get<std::string>() : key.dump(),
                         to_json(*map.items(), at, budget.nested()));
  }
  return make_json_object(std::move(members));
}

Json struct_to_json(const arrow::StructArray& fields, int64_t row, Budget budget) {
  JsonMembers members;
  for (int i = 0; i < fields.num_fields(); ++i) {
    members.emplace_back(text(fields.type()->field(i)->name(), budget).get<std::string>(),
                         to_json(*fields.field(i), row, budget.nested()));
  }
  return make_json_object(std::move(members));
}

/// An `arrow.json` object or list stays JSON text, as in a CSV cell. That tells its own nulls from
/// those which Arrow fills into structs.
Json extension_to_json(const arrow::ExtensionArray& array, int64_t row, Budget budget) {
  Json stored = to_json(*array.storage(), row, budget);
  if (array.extension_type()->extension_name() != "arrow.json" || !stored.is_string())
    return stored;
  Json value = parse_json(stored.get_ref<const std::string&>(), "the JSON in it");
  return value.is_structured() ? stored : value;
}

Json to_json(const arrow::Array& array, int64_t row, Budget budget) {
  using arrow::Type;
  require_input(budget.depth <= kMaxJsonDepth, "nested more than ", kMaxJsonDepth, " deep");
  budget.spend(2);  // The shortest value in a line of JSON is a digit and its comma.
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
      return text(value_at<arrow::BinaryArray>(array, row), budget);
    case Type::LARGE_STRING:
    case Type::LARGE_BINARY:
      return text(value_at<arrow::LargeBinaryArray>(array, row), budget);
    case Type::STRING_VIEW:
    case Type::BINARY_VIEW:
      return text(value_at<arrow::BinaryViewArray>(array, row), budget);
    case Type::FIXED_SIZE_BINARY:
      return text(value_at<arrow::FixedSizeBinaryArray>(array, row), budget);
    case Type::LIST:
      return list_to_json<arrow::ListArray>(array, row, budget);
    case Type::LARGE_LIST:
      return list_to_json<arrow::LargeListArray>(array, row, budget);
    case Type::LIST_VIEW:
      return list_to_json<arrow::ListViewArray>(array, row, budget);
    case Type::LARGE_LIST_VIEW:
      return list_to_json<arrow::LargeListViewArray>(array, row, budget);
    case Type::FIXED_SIZE_LIST:
      return list_to_json<arrow::FixedSizeListArray>(array, row, budget);
    case Type::MAP:
      return map_to_json(static_cast<const arrow::MapArray&>(array), row, budget);
    case Type::STRUCT:
      return struct_to_json(static_cast<const arrow::StructArray&>(array), row, budget);
    case Type::DICTIONARY: {
      const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
      const int64_t code = coded.GetValueIndex(row);
      require_input(code >= 0 && code < coded.dictionary()->length(), "a category is unknown");
      return to_json(*coded.dictionary(), code, budget);
    }
    case Type::EXTENSION:
      return extension_to_json(static_cast<const arrow::ExtensionArray&>(array), row, budget);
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

}  // namespace

bool ArrowRows::add_column(const std::string& name) {
  require_input(find_invalid_utf8(name) == std::string::npos, file_.string(),
                ": a column's name is not UTF-8");
  require_input(names_.insert(name).second, file_.string(), ": two columns are named '", name, "'");
  columns_.push_back({name, !wanted_ || wanted_(name)});
  return columns_.back().wanted;
}

void ArrowRows::visit_batch(const arrow::RecordBatch& batch, const RecordVisitor& visit) {
  for (int64_t row = 0; row < batch.num_rows(); ++row) {
    const std::string origin = records::row_origin(file_, ++visited_);
    visit(make_record(batch, row, origin), origin);
  }
}

Json ArrowRows::make_record(const arrow::RecordBatch& batch, int64_t row,
                            const std::string& origin) const {
  JsonMembers members;
  int64_t bytes_left = records::kMaxRecordBytes;
  int read_column = 0;
  for (const Column& column : columns_) {
    Json& value = members.emplace_back(column.name, nullptr).second;
    if (!column.wanted) continue;
    value = with_context(origin + ": '" + column.name + "'",
                         [&] { return to_json(*batch.column(read_column++), row, {&bytes_left}); });
  }
  return make_json_object(std::move(members));
}

}  // namespace ebb::detail
