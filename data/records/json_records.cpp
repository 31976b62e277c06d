#include "core/error.h"
#include "data/records/formats.h"
#include "data/records/text_stream.h"

namespace ebb::records {
namespace {

/// An object that may hold all the records has to be read whole.
constexpr int64_t kMaxLoneObjectBytes = int64_t{1} << 30;

class JsonReader {
 public:
  struct Record {
    Json object;
    std::string origin;
  };

  JsonReader(const fs::path& file, const ReadProgress& progress) : text_(file, progress) {}

  bool at_end() {
    skip_spaces();
    return text_.sgetc() == EOF;
  }

  bool take(char expected) { return !at_end() && text_.take(expected); }

  std::string here() { return text_.origin(at_end() ? text_.last_line() : text_.start_record()); }

  /// `label` tells apart the records that share a line.
  Record read_record(const std::string& label, int64_t max_bytes = kMaxRecordBytes) {
    skip_spaces();
    const int64_t first_line = text_.start_record(max_bytes);
    const auto locate = [&] {
      const int64_t line = text_.last_line();
      const std::string place = text_.origin(line) + label;
      return line > first_line ? concat(place, " (it starts on line ", first_line, ")") : place;
    };
    Record record{parse_next_json(stream_, locate), text_.origin(first_line) + label};
    require_input(record.object.is_object(), record.origin,
                  ": expected a JSON object for each record, found ", record.object.type_name());
    return record;
  }

 private:
  void skip_spaces() {
    text_.start_record();
    text_.skip(" \t\n");
  }

  TextStream text_;
  std::istream stream_{&text_};
};

/// Starts after the opening bracket.
void read_array(JsonReader& reader, const RecordVisitor& visit) {
  for (int64_t count = 0; !reader.take(']'); ++count) {
    if (count > 0 && !reader.take(',')) {
      throw InputError(reader.here(), ": bad JSON: expected ',' or ']' after record ", count);
    }
    const auto [object, origin] = reader.read_record(": record " + std::to_string(count + 1));
    visit(object, origin);
  }
  require_input(reader.at_end(), reader.here(), ": bad JSON: more follows the array of records");
}

}  // namespace

void read_json(const fs::path& file, LoneObject lone_object, const RecordVisitor& visit,
               const ReadProgress& progress) {
  JsonReader reader(file, progress);
  if (reader.take('[')) return read_array(reader, visit);
  if (lone_object == LoneObject::kMayHoldRecords && !reader.at_end()) {
    auto [object, origin] = reader.read_record("", kMaxLoneObjectBytes);
    if (reader.at_end() && read_lone_object(object, file, visit)) return;
    visit(object, origin);
  }
  while (!reader.at_end()) {
    const auto [object, origin] = reader.read_record("");
    visit(object, origin);
  }
}

}  // namespace ebb::records
