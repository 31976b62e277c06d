// The only file that sees spdlog, whose fmt clashes with the one in LibTorch's include folder.
#include "core/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <cstdlib>
#include <memory>
#include <string_view>

#include "core/child_stderr.h"
#include "core/secrets.h"
#include "core/step_progress.h"
#include "core/terminal_text.h"

namespace ebb::log {
namespace {

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("ebb", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    made.set_pattern("%T %^%l%$ %v");
    const char* wanted = std::getenv("EBB_LOG");
    const bool debug = wanted != nullptr && std::string_view(wanted) == "debug";
    made.set_level(debug ? spdlog::level::debug : spdlog::level::info);
    return made;
  }();
  return instance;
}

spdlog::level::level_enum to_spdlog(Level level) {
  switch (level) {
    case Level::kDebug:
      return spdlog::level::debug;
    case Level::kInfo:
      return spdlog::level::info;
    case Level::kWarning:
      return spdlog::level::warn;
    default:
      return spdlog::level::err;
  }
}

}  // namespace

void set_rank(int rank, int world_size) {
  if (world_size > 1) logger().set_pattern(concat("%T %^%l%$ [rank ", rank, "] %v"));
  if (rank != 0) logger().set_level(spdlog::level::err);
}

bool enabled(Level level) { return logger().should_log(to_spdlog(level)); }

void write(Level level, const std::string& message) {
  if (!enabled(level)) return;
  const auto room = detail::StepProgress::make_room();
  detail::flush_child_stderr();
  // Messages quote data files, servers and programs, so none is printed as it comes.
  const std::string shown = detail::escape_control_characters(detail::redact_secrets(message));
  logger().log(to_spdlog(level), spdlog::string_view_t(shown));
}

}  // namespace ebb::log
