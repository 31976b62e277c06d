#include "trainer/watch/report_page.h"

#include "core/log.h"
#include "trainer/watch/report.h"

namespace ebb {

std::string report_page(const std::vector<fs::path>& runs) {
  detail::Report report(runs);
  report.refresh();
  report.require_runs();
  for (const std::string& problem : report.problems()) log::warning(problem);
  return report.page();
}

}  // namespace ebb
