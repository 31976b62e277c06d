#include "episodes/environments/verl_config.h"

#include <yaml-cpp/yaml.h>

#include <cmath>

#include "core/error.h"
#include "core/text.h"

namespace ebb::detail {
namespace {

/// Aliases can make a small file expand without end.
constexpr size_t kMaxValues = 1'000'000;

/// Of OmegaConf's interpolations, this knows `${oc.env:NAME}` and `${oc.env:NAME,default}`.
std::string interpolate(std::string text) {
  const std::string prefix = "${oc.env:";
  for (size_t at = text.find("${"); at != std::string::npos; at = text.find("${", at)) {
    const size_t end = text.find('}', at);
    require_input(text.compare(at, prefix.size(), prefix) == 0 && end != std::string::npos,
                  "the only interpolation that Ebb knows is ${oc.env:NAME}, and a value is '", text,
                  "'");
    const std::string inside = text.substr(at + prefix.size(), end - at - prefix.size());
    const size_t comma = inside.find(',');
    const std::optional<std::string> variable = environment_variable(inside.substr(0, comma));
    require_input(variable || comma != std::string::npos, "the variable ", inside, " is not set");
    const std::string value = variable.value_or(inside.substr(comma + 1));
    text.replace(at, end + 1 - at, value);
    at += value.size();
  }
  return text;
}

Json scalar_of(const YAML::Node& node) {
  const bool is_quoted = node.Tag() == "!";
  if (!is_quoted) {
    // OmegaConf does not take y and n for truth values.
    if (bool truth{}; node.Scalar().size() > 1 && YAML::convert<bool>::decode(node, truth)) {
      return truth;
    }
    if (int64_t whole{}; YAML::convert<int64_t>::decode(node, whole)) return whole;
    if (double real{}; YAML::convert<double>::decode(node, real) && std::isfinite(real))
      return real;
  }
  return interpolate(node.Scalar());
}

Json json_of(const YAML::Node& node, size_t depth, size_t& values) {
  require_input(depth < kMaxJsonDepth && ++values < kMaxValues, "it is too large or too deep");
  if (node.IsScalar()) return scalar_of(node);
  if (node.IsNull()) return nullptr;
  Json all = node.IsMap() ? Json::object() : Json::array();
  for (const auto& child : node) {
    if (node.IsSequence()) {
      all.push_back(json_of(child, depth + 1, values));
    } else {
      require_input(child.first.Scalar() != "<<", "Ebb does not follow YAML's merge key <<");
      all[child.first.Scalar()] = json_of(child.second, depth + 1, values);
    }
  }
  return all;
}

Json tools_in(const std::string& text) {
  Json root;
  try {
    size_t values = 0;
    root = json_of(YAML::Load(text), 0, values);
  } catch (const YAML::Exception& error) {
    throw InputError(error.what());
  }
  require_input(root.contains("tools") && root["tools"].is_array() && !root["tools"].empty(),
                "expected a list under 'tools'");
  for (Json& tool : root["tools"]) {
    require_input(tool.contains("class_name") && tool["class_name"].is_string(),
                  "each tool needs a class_name");
    if (!tool["config"].is_object()) tool["config"] = Json::object();
    require_input(tool["config"].value("type", Json("native")) == "native",
                  "only tools of the type native can be loaded. An MCP server goes under the key "
                  "mcp of the job's tools");
    tool.emplace("tool_schema", nullptr);
  }
  return root["tools"];
}

}  // namespace

Json read_verl_tools(const fs::path& file) {
  const std::string text = read_text_file(file);
  return with_context(file.string(), [&] { return tools_in(text); });
}

}  // namespace ebb::detail
