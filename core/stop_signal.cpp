#include "core/stop_signal.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstring>
#include <mutex>
#include <string_view>
#include <tuple>

#include "core/log.h"

namespace ebb {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::array kSignals = {SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2};

/// A wrapper such as `timeout` passes on a Ctrl-C that the process has also received itself.
constexpr std::chrono::milliseconds kSameInterrupt(250);

// Signals belong to the process, so these do too. The handler reads only the atomics.
std::atomic<bool> deferring;
std::atomic<int> first_signal;
std::atomic<Clock::time_point> first_interrupt;
std::atomic<pid_t> managed_process;
std::atomic<bool> acknowledged;
std::mutex mutex;
int holders = 0;
std::array<struct sigaction, kSignals.size()> earlier_actions;

[[noreturn]] void die_of(int number) {
  std::signal(number, SIG_DFL);
  std::raise(number);
  _exit(128 + number);  // A container's first process is immune to the default action.
}

bool is_second_interrupt() {
  const Clock::time_point now = Clock::now();
  Clock::time_point first;
  return !first_interrupt.compare_exchange_strong(first, now) && now - first > kSameInterrupt;
}

void handle(int number, siginfo_t* info, void* /*context*/) {
  if (!deferring) {
    constexpr std::string_view kMessage = "stopped by a signal while loading; no work is lost\n";
    // The ranks of `--nproc` are forks, and leave the message to their launcher.
    if (getpid() == managed_process) {
      std::ignore = write(STDERR_FILENO, kMessage.data(), kMessage.size());
    }
    die_of(number);
  }
  if (number == SIGINT && is_second_interrupt()) die_of(number);
  // The launcher forwards every signal as SIGTERM, with the original number as its value.
  const bool forwarded = info->si_code == SI_QUEUE && info->si_value.sival_int > 0;
  StopSignal::request(forwarded ? info->si_value.sival_int : number);
}

void install_handlers() {
  struct sigaction action{};
  action.sa_sigaction = handle;
  action.sa_flags = SA_SIGINFO | SA_RESTART | SA_NODEFER;
  for (size_t i = 0; i < kSignals.size(); ++i) {
    const int number = kSignals[i];
    sigaction(number, nullptr, &earlier_actions[i]);
    if (number == SIGTERM || number == SIGINT || earlier_actions[i].sa_handler == SIG_DFL) {
      sigaction(number, &action, nullptr);
    }
  }
}

void move_unread_log_to_terminal() {
  pollfd output = {.fd = STDERR_FILENO, .events = 0, .revents = 0};
  if (poll(&output, 1, 0) != 1 || (output.revents & POLLERR) == 0) return;
  const int terminal = open("/dev/tty", O_WRONLY | O_CLOEXEC);
  if (terminal < 0) return;
  dup2(terminal, STDERR_FILENO);
  close(terminal);
}

}  // namespace

StopSignal::StopSignal() {
  const std::scoped_lock lock(mutex);
  if (holders++ > 0) return;
  first_signal = 0;
  first_interrupt = Clock::time_point();
  acknowledged = false;
  deferring = true;
  if (managed_process == 0) install_handlers();
}

StopSignal::~StopSignal() {
  const std::scoped_lock lock(mutex);
  if (--holders > 0 || managed_process != 0) return;
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &earlier_actions[i], nullptr);
  deferring = false;
}

void StopSignal::manage_process() {
  const std::scoped_lock lock(mutex);
  managed_process = getpid();
  install_handlers();
  std::signal(SIGPIPE, SIG_IGN);
}

bool StopSignal::asked() { return first_signal != 0; }

int StopSignal::pending() { return deferring ? first_signal.load() : 0; }

void StopSignal::request(int number) {
  int none = 0;
  first_signal.compare_exchange_strong(none, number);
}

void StopSignal::acknowledge() {
  const int number = pending();
  if (number == 0) return;
  const std::scoped_lock lock(mutex);
  if (managed_process != 0) move_unread_log_to_terminal();
  if (acknowledged.exchange(true)) return;
  log::warning("received ", name(number), ", so the job ends as soon as its work is saved",
               number == SIGINT ? ". A second Ctrl-C ends it at once" : "");
}

void StopSignal::throw_if_pending() {
  if (const int number = pending()) throw Error("stopped by ", name(number));
}

std::string StopSignal::name(int number) {
  const char* abbreviation = sigabbrev_np(number);
  return abbreviation != nullptr ? concat("SIG", abbreviation) : concat("signal ", number);
}

}  // namespace ebb
