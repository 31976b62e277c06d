#include "trainer/track/wandb_worker.h"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <chrono>

#include "rewards/python_worker.h"
#include "rewards/replies.h"

namespace ebb::detail {
namespace {

using Clock = std::chrono::steady_clock;

/// The last answer waits for W&B to upload all that it has queued.
constexpr std::chrono::minutes kLongestSilence(10);
constexpr int kPollMilliseconds = 50;
constexpr size_t kMaxAnswerBytes = size_t{1} << 20;

std::vector<std::string> worker_command(std::vector<std::string> interpreter) {
  interpreter.insert(interpreter.end(), {"-c", std::string(python_bootstrap())});
  return interpreter;
}

}  // namespace

WandbWorker::WandbWorker(const std::vector<std::string>& interpreter, std::stop_token cancellation)
    : interpreter_(interpreter.front()),
      cancellation_(std::move(cancellation)),
      process_(worker_command(interpreter), /*folder=*/{}) {
  ask(python_modules());
}

Json WandbWorker::ask(const Json& request) {
  const std::string line = exchange(rewards::json_line(request) + "\n");
  std::optional<Json> answer = rewards::parse_reply(line);
  require(answer && answer->is_object(), interpreter_, " wrote ", rewards::excerpt(line),
          ", which is not the worker's");
  if (answer->contains("error")) throw Error(python_failure(answer->at("error")));
  return std::move(*answer);
}

std::string WandbWorker::exchange(std::string_view line) {
  const Clock::time_point deadline = Clock::now() + kLongestSilence;
  std::string answer;
  while (!answer.ends_with('\n') && answer.size() < kMaxAnswerBytes) {
    require(!cancellation_.stop_requested(), "the run has ended");
    require(Clock::now() < deadline, "W&B has not answered for ", kLongestSilence.count(), " min");
    const std::optional<std::string> ending = process_.ending();
    const int input = line.empty() ? -1 : process_.input().write_end();
    std::array pipes = {pollfd{.fd = process_.output().read_end(), .events = POLLIN},
                        pollfd{.fd = input, .events = POLLOUT}};
    poll(pipes.data(), pipes.size(), kPollMilliseconds);
    if (pipes[1].revents != 0) {
      line.remove_prefix(std::max<ssize_t>(write(input, line.data(), line.size()), 0));
    }
    if (pipes[0].revents != 0) {
      std::array<char, 4096> bytes{};
      const ssize_t count = read(pipes[0].fd, bytes.data(), bytes.size());
      answer.append(bytes.data(), std::max<ssize_t>(count, 0));
    } else if (ending) {
      throw Error(interpreter_, " ", *ending);
    }
  }
  return answer;
}

}  // namespace ebb::detail
