#include "episodes/environments/line_pipe.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <utility>

#include "core/text.h"
#include "episodes/environments/source.h"
#include "rewards/replies.h"

namespace ebb::detail {
namespace {

using Clock = std::chrono::steady_clock;

/// No event tells of a stop signal or of the program's end, so the thread looks this often.
constexpr int kPollMilliseconds = 20;
constexpr std::chrono::seconds kTimeToFinish(1);

}  // namespace

LinePipe::LinePipe(const ProgramOptions& options, Listener listener, std::stop_token cancellation)
    : listener_(std::move(listener)),
      cancellation_(std::move(cancellation)),
      process_(std::make_unique<rewards::ChildProcess>(options.command, options.folder)),
      queue_{" "},
      queued_bytes_(1) {
  write_queued();
  thread_ = std::thread([this] { run(); });
}

LinePipe::~LinePipe() {
  end(/*gently=*/true);
  thread_.join();
}

void LinePipe::send(std::string line) {
  line += '\n';
  const std::scoped_lock lock(mutex_);
  if (!process_) return;
  queued_bytes_ += line.size();
  queue_.push_back(std::move(line));
  write_queued();
}

bool LinePipe::has_read_all() const {
  const std::scoped_lock lock(mutex_);
  return process_ && queue_.empty() && process_->input().unread_bytes() == 0;
}

size_t LinePipe::queued_bytes() const {
  const std::scoped_lock lock(mutex_);
  return queued_bytes_;
}

void LinePipe::end(bool gently) {
  Ending none = Ending::kNone;
  ending_.compare_exchange_strong(none, gently ? Ending::kGentle : Ending::kAtOnce);
}

void LinePipe::run() {
  std::string reason;
  try {
    reason = move_lines();
  } catch (const std::exception& error) {
    reason = error.what();
  }
  listener_.on_end(reason);
  std::unique_ptr<rewards::ChildProcess> process;
  {
    const std::scoped_lock lock(mutex_);
    process = std::move(process_);
    queue_.clear();
  }
  std::string().swap(partial_line_);
  process.reset();
  has_ended_ = true;
}

/// Returns why the program has ended, or is to be ended.
std::string LinePipe::move_lines() {
  auto deadline = Clock::time_point::max();
  while (ending_ != Ending::kAtOnce && Clock::now() < deadline) {
    throw_if_cancelled(cancellation_);
    const bool is_ending = ending_ == Ending::kGentle;
    if (is_ending) deadline = std::min(deadline, Clock::now() + kTimeToFinish);
    std::array<pollfd, 2> events = {
        {{.fd = process_->output().read_end(), .events = POLLIN}, {.fd = -1, .events = POLLOUT}}};
    {
      const std::scoped_lock lock(mutex_);
      write_queued();
      if (!queue_.empty()) {
        events[1].fd = process_->input().write_end();
      } else if (is_ending) {
        process_->close_input();
      }
    }
    poll(events.data(), events.size(), kPollMilliseconds);
    // What the program wrote before its end is read first.
    const std::optional<std::string> ending = process_->ending();
    if (read_lines() || !ending) continue;
    return concat(
        "the program ", *ending,
        partial_line_.empty() ? "" : ", after it wrote " + rewards::excerpt(partial_line_));
  }
  return "the program was ended";
}

void LinePipe::write_queued() {
  while (!queue_.empty()) {
    const std::string_view rest = std::string_view(queue_.front()).substr(written_);
    const ssize_t count = write(process_->input().write_end(), rest.data(), rest.size());
    if (count <= 0) return;
    queued_bytes_ -= count;
    written_ += count;
    if (written_ < queue_.front().size()) return;
    queue_.pop_front();
    written_ = 0;
  }
}

/// Returns whether there was anything to read.
bool LinePipe::read_lines() {
  std::string bytes(process_->output().unread_bytes(), '\0');
  if (bytes.empty()) return false;
  const ssize_t count = read(process_->output().read_end(), bytes.data(), bytes.size());
  std::string_view rest(bytes.data(), std::max<ssize_t>(count, 0));
  while (true) {
    const size_t end = rest.find('\n');
    partial_line_ += rest.substr(0, end);
    if (partial_line_.size() > kMaxMessageBytes) {
      throw Error("the program wrote a line of more than ", format_bytes(kMaxMessageBytes), ": ",
                  rewards::excerpt(partial_line_));
    }
    if (end == std::string_view::npos) return true;
    rest.remove_prefix(end + 1);
    const std::string line = std::exchange(partial_line_, {});
    if (line.find_first_not_of(" \t\r") != std::string::npos) listener_.on_line(line);
  }
}

}  // namespace ebb::detail
