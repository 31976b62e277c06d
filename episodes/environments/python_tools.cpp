// Tools that are Python functions, or classes in verl's form.

#include <set>

#include "episodes/environments/python_host.h"
#include "episodes/environments/source_kinds.h"
#include "episodes/environments/verl_config.h"

namespace ebb::detail {
namespace {

/// What the worker needs to load the tools of one entry.
Json describe_entry(const SourceSettings& entry) {
  const PythonOptions& python = *entry.program.python;
  Json described = {{"key", entry.key},        {"name", python.function},
                    {"kwargs", python.kwargs}, {"config", entry.config},
                    {"schema", entry.schema},  {"weight", entry.weight.value_or(1)}};
  if (entry.kind == SourceSettings::Kind::kPython) {
    described["file"] = python.file.string();
    return Json::array({described});
  }
  const fs::path file = entry.program.folder / python.file;
  described["folders"] = {entry.program.folder.string(), file.parent_path().string()};
  Json all = Json::array();
  for (const Json& tool : read_verl_tools(file)) {
    described["name"] = tool.at("class_name");
    described["config"] = tool.at("config");
    described["schema"] = tool.at("tool_schema");
    all.push_back(described);
  }
  return all;
}

class PythonToolSession : public ToolSession {
 public:
  PythonToolSession(ProgramSupervisor& host, const std::set<std::string>& stateful,
                    const EpisodeStart& start)
      : host_(host),
        stateful_(stateful),
        start_(start),
        session_(host, python_state(start, /*must_repeat=*/false)) {}

  ToolResult call(const std::string& name, const Json& arguments) override {
    ProgramSession alone(host_);
    return call_python(host_, stateful_.contains(name) ? begun_session() : alone, start_.id, name,
                       arguments);
  }

  double finish() override {
    if (stateful_.empty()) return 0;
    return reward_in(
        ask_python(host_, begun_session(), {{"type", "finish"}, {"episode", start_.id}}));
  }

 private:
  ProgramSession& begun_session() {
    if (!has_begun_) {
      ask_python(host_, session_,
                 {{"type", "reset"}, {"episode", start_.id}, {"record", start_.record}});
      has_begun_ = true;
    }
    return session_;
  }

  ProgramSupervisor& host_;
  const std::set<std::string>& stateful_;
  const EpisodeStart& start_;
  ProgramSession session_;
  bool has_begun_ = false;
};

class PythonTools : public ToolSource {
 public:
  PythonTools(std::span<const SourceSettings> entries, std::stop_token cancellation) {
    Json described = Json::array();
    for (const SourceSettings& entry : entries) {
      for (Json& each : describe_entry(entry)) described.push_back(std::move(each));
    }
    host_ = start_python_host(entries.front(), "tools", {{"entries", described}},
                              std::move(cancellation));
    for (const Json& tool : host_->description().at("tools")) {
      start_source(tool.at("key"), [&] {
        throw_reported_error(tool);
        require_tools(Json::array({tool.at("schema")}));
      });
      const Tool& added =
          tools_.emplace_back(Tool{tool.at("schema"), tool.at("key"), tool.at("is_stateful")});
      if (added.is_stateful) stateful_.insert(added.name());
    }
  }

  const SourceSettings& settings() const override { return host_->settings(); }
  std::vector<Tool> tools() const override { return tools_; }

  std::unique_ptr<ToolSession> open(const EpisodeStart& start) override {
    return std::make_unique<PythonToolSession>(*host_, stateful_, start);
  }

 private:
  std::unique_ptr<ProgramSupervisor> host_;
  std::vector<Tool> tools_;
  std::set<std::string> stateful_;
};

}  // namespace

bool can_share_process(const SourceSettings& first, const SourceSettings& second) {
  if (!first.program.python || !second.program.python) return false;
  const auto shared = [](const SourceSettings& entry) {
    const ProgramOptions& program = entry.program;
    return std::tie(program.python->file, program.command, program.folder, program.timeout_seconds,
                    program.retries, program.workers, entry.start_seconds,
                    entry.max_observation_bytes);
  };
  return shared(first) == shared(second);
}

std::unique_ptr<ToolSource> start_python_tools(std::span<const SourceSettings> entries,
                                               std::stop_token cancellation) {
  return std::make_unique<PythonTools>(entries, std::move(cancellation));
}

}  // namespace ebb::detail
