#pragma once

#include <string>

namespace ebb {

/// While an object of this class exists, SIGTERM, SIGINT, SIGHUP, SIGUSR1 and SIGUSR2 only request
/// a stop. A second Ctrl-C ends the process. The last three signals are left alone if the process
/// ignores them, as under `nohup`, or has a handler of its own.
class StopSignal {
 public:
  StopSignal();
  ~StopSignal();
  StopSignal(const StopSignal&) = delete;
  StopSignal& operator=(const StopSignal&) = delete;

  /// For a program that runs one job and exits. Until its first StopSignal, a signal ends it with a
  /// message. From then until it exits, signals only request a stop. SIGPIPE is ignored, so that
  /// the job outlives the reader of its log.
  static void manage_process();

  static bool asked();

  /// The first signal that requested a stop. It is 0 if none has, or if signals no longer do.
  static int pending();

  /// Requests a stop for a signal that another rank has received.
  static void request(int number);

  /// Logs, once, that a stop is pending. If a managed process has lost the reader of its log, as
  /// `tee` is lost to Ctrl-C, the log goes to the terminal from then on.
  static void acknowledge();

  /// Throws an Error if a stop is pending, to end a long wait.
  static void throw_if_pending();

  /// "SIGTERM".
  static std::string name(int number);
};

}  // namespace ebb
