#include "rewards/line_program.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/text.h"
#include "rewards/replies.h"

namespace ebb::rewards {
namespace {

using Clock = std::chrono::steady_clock;

// No event tells that a pipe has been emptied, so waits are cut into pauses that grow.
constexpr long kFirstPauseNanoseconds = 20'000;
constexpr long kLongestPauseNanoseconds = 10'000'000;

constexpr std::string_view kNotReading = "did not read its input";
constexpr std::string_view kOnlyAnswers = "; anything but answers belongs on standard error";

}  // namespace

LineProgram::LineProgram(const ProgramOptions& options, Limits limits)
    : process_(options.command, options.folder),
      timeout_(options.timeout_seconds),
      limits_(std::move(limits)) {}

void LineProgram::wait_until_ready() {
  started_ = Clock::now();
  wait_until_it_reads_on();
  refuse_unasked_output();
}

std::string LineProgram::ask(const std::string& line) {
  refuse_unasked_output();
  started_ = Clock::now();
  send(line + '\n');
  wait_until([&] { return output_.find('\n') != std::string::npos; },
             "did not write and flush a whole line");
  wait_until_it_reads_on();
  if (output_.find('\n') + 1 != output_.size()) {
    throw Error("the program wrote more than one line: ", excerpt(output_), kOnlyAnswers);
  }
  output_.pop_back();
  return std::exchange(output_, {});
}

void LineProgram::wait_until_it_reads_on() {
  const auto all_read = [&] { return process_.input().unread_bytes() == 0; };
  wait_until(all_read, kNotReading);  // Otherwise one read could take the line and the space.
  send(" ");
  wait_until(all_read, kNotReading);
  collect_output();
}

void LineProgram::send(std::string_view bytes) {
  const auto write_more = [&] {
    const ssize_t written = write(process_.input().write_end(), bytes.data(), bytes.size());
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
    return written > 0;
  };
  while (!bytes.empty()) wait_until(write_more, kNotReading);
}

void LineProgram::wait_until(const std::function<bool()>& done, std::string_view failure) {
  timespec pause = {.tv_sec = 0, .tv_nsec = kFirstPauseNanoseconds};
  while (!done()) {
    pollfd readable = {.fd = process_.output().read_end(), .events = POLLIN, .revents = 0};
    ppoll(&readable, 1, &pause, nullptr);
    pause.tv_nsec = std::min(2 * pause.tv_nsec, kLongestPauseNanoseconds);

    detail::throw_if_stopped(limits_.cancellation);
    const std::optional<std::string> ending = process_.ending();
    const bool is_late = Clock::now() - started_ > timeout_;
    collect_output();
    if (!ending && !is_late) continue;
    if (done()) return;
    const std::string written = output_.empty() ? "" : ", after it wrote " + excerpt(output_);
    if (ending) throw PassingError("the program ", *ending, written);
    throw detail::Timeout("the program ", failure, " within ", timeout_.count(),
                          " s (timeout_seconds)", written);
  }
}

void LineProgram::collect_output() {
  std::array<char, 4096> bytes{};
  while (process_.output().unread_bytes() > 0) {
    const ssize_t count = read(process_.output().read_end(), bytes.data(), bytes.size());
    output_.append(bytes.data(), std::max<ssize_t>(count, 0));
    if (output_.size() > limits_.answer_bytes) {
      throw Error("the program wrote more than ",
                  format_bytes(static_cast<int64_t>(limits_.answer_bytes)), ": ", excerpt(output_),
                  kOnlyAnswers);
    }
  }
}

void LineProgram::refuse_unasked_output() {
  collect_output();
  require(output_.empty(), "the program wrote ", excerpt(output_), " unasked", kOnlyAnswers);
}

}  // namespace ebb::rewards
