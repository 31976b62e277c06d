#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "trainer/watch/follow.h"

namespace CLI {
class App;
}  // namespace CLI

namespace ebb::detail {

struct ReportArguments {
  std::vector<std::string> runs;
  std::string page = "report.html";
  bool follows = false;
  FollowOptions following;
};

CLI::App* add_report_command(CLI::App& app, ReportArguments& arguments);

/// Writes the page, and prints its path to `out`.
void write_report(const ReportArguments& arguments, std::ostream& out);

}  // namespace ebb::detail
