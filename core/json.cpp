#include "core/json.h"

#include "core/error.h"

namespace ebb {

Json parse_json(std::string_view text, const std::string& origin) {
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    throw InputError(origin, ": bad JSON: ", message.substr(message.find("] ") + 2));
  }
}

Json read_json_file(const fs::path& path) { return parse_json(read_text_file(path), path); }

void for_each_json_line(std::istream& lines, const std::string& name,
                        const std::function<void(const Json&, const std::string&)>& visit) {
  std::string line;
  for (int64_t number = 1; std::getline(lines, line); ++number) {
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    const std::string origin = concat(name, ":", number);
    const Json record = parse_json(line, origin);
    require_input(record.is_object(), origin, ": expected a JSON object on each line, found ",
                  record.type_name());
    visit(record, origin);
  }
}

}  // namespace ebb
