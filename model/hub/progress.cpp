#include "model/hub/progress.h"

#include "core/log.h"
#include "core/text.h"

namespace ebb::hub {

Progress::Progress(const std::string& label, int64_t done, int64_t total)
    : ProgressBar(label, done, total) {
  log::info("downloading ", label, " (", format_bytes(total), ")",
            done > 0 ? ", resuming after " + format_bytes(done) : "");
}

}  // namespace ebb::hub
