#include "trainer/cli/report_command.h"

#include <CLI/CLI.hpp>

#include "trainer/watch/report_page.h"

namespace ebb::detail {

CLI::App* add_report_command(CLI::App& app, ReportArguments& arguments) {
  CLI::App* command = app.add_subcommand("report", "Write one HTML page about some runs");
  command->add_option("runs", arguments.runs, "Their output folders, or folders of runs")
      ->required();
  command->add_option("-o,--output", arguments.page, "The page's file");
  CLI::Option* follow = command->add_flag("-f,--follow", arguments.follows,
                                          "Keep the page current until the runs have finished");
  command
      ->add_option("--interval", arguments.following.interval_seconds,
                   "The seconds between updates")
      ->check(CLI::Range(0.1, 86400.0))
      ->needs(follow);
  command
      ->add_option("--wait", arguments.following.wait_seconds,
                   "The seconds to wait for a new run in a folder whose runs have finished")
      ->check(CLI::Range(0.0, 1e9))
      ->needs(follow);
  return command;
}

void write_report(const ReportArguments& arguments, std::ostream& out) {
  const std::vector<fs::path> runs(arguments.runs.begin(), arguments.runs.end());
  if (arguments.follows) return follow_runs(runs, arguments.page, arguments.following, out);
  write_file(arguments.page, report_page(runs));
  out << arguments.page << '\n';
}

}  // namespace ebb::detail
