#pragma once

#include <atomic>
#include <deque>
#include <thread>

#include "episodes/episode.h"
#include "episodes/generation.h"

namespace ebb::detail {

/// Moves one rank's episodes between the engine and their driver, so that none waits for another.
/// A turn goes to the engine as a Generation, and each call of the driver gets a thread and a copy
/// of its episode. Such a call, and an episode's session, can outlast a partial rollout.
class EpisodeRunner {
 public:
  /// Without a driver, an episode is one turn after its record's prompt.
  EpisodeRunner(GenerationQueue& queue, std::unique_ptr<EpisodeDriver> driver, int64_t max_tokens)
      : queue_(queue), driver_(std::move(driver)), max_tokens_(max_tokens) {}

  /// Cancels the driver's calls, and waits for them.
  ~EpisodeRunner();

  /// Starts a rollout of episodes, which must stay in place until the next. They start in order,
  /// and at most `most_open` are with the driver or the engine at once.
  void begin(const std::vector<Episode*>& episodes, int64_t most_open);

  /// Takes in what the engine and the driver have done, and gives them their next work. Returns the
  /// episodes that have ended since the last call. One that has failed has a `failure`.
  std::vector<Episode*> tend();

 private:
  /// What an episode has beside its data.
  struct Live {
    std::shared_ptr<Generation> generation;
    std::unique_ptr<Session> session;
    Episode advanced;  // Both this and `session` belong to `call` while that is joinable.
    std::atomic<bool> has_returned = false;
    std::jthread call;
  };

  void tend(Episode& episode);
  void start_turn(const Episode& episode, Live& live);
  static void read_turn(Episode& episode, Live& live);
  void call_driver(const Episode& episode, Live& live);

  GenerationQueue& queue_;
  std::unique_ptr<EpisodeDriver> driver_;
  int64_t max_tokens_;
  std::deque<Episode*> unopened_;
  std::vector<Episode*> open_;
  int64_t most_open_ = 0;
  std::map<int64_t, Live> live_;  // By the episode's id.
};

}  // namespace ebb::detail
