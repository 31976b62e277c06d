#pragma once

#include <cstdint>
#include <mutex>
#include <string>

/// Shows on standard error how far a step has come. On a terminal one line is rewritten, and
/// elsewhere a line is logged now and then. A short step shows nothing, and only rank 0 shows any.
namespace ebb::detail {

class StepProgress {
 public:
  /// Progress is shown while the object lasts. `label` starts the line: "step 3/60".
  explicit StepProgress(const std::string& label);
  ~StepProgress();
  StepProgress(const StepProgress&) = delete;
  StepProgress& operator=(const StepProgress&) = delete;

  static void begin_phase(const std::string& name);

  /// The phase now has `total` pieces of work on this rank, such as "responses".
  static void expect(int64_t total, const char* unit);
  static void advance(int64_t count = 1);

  /// Takes the line off the terminal, and keeps it off while the lock is held.
  static std::unique_lock<std::mutex> make_room();
};

}  // namespace ebb::detail
