#include "episodes/episode_runner.h"

namespace ebb::detail {

using State = Episode::State;

EpisodeRunner::~EpisodeRunner() {
  if (driver_) driver_->cancel();
}

void EpisodeRunner::begin(const std::vector<Episode*>& episodes, int64_t most_open) {
  for (auto& [id, live] : live_) live.generation.reset();  // The engine has dropped them.
  unopened_.clear();
  std::ranges::copy_if(episodes, std::back_inserter(unopened_),
                       [](const Episode* episode) { return episode->state != State::kEnded; });
  open_.clear();
  most_open_ = driver_ ? most_open : std::ssize(episodes);
}

std::vector<Episode*> EpisodeRunner::tend() {
  std::vector<Episode*> ended;
  for (Episode* episode : std::exchange(open_, {})) {
    tend(*episode);
    (episode->state == State::kEnded ? ended : open_).push_back(episode);
  }
  for (const Episode* episode : ended) live_.erase(episode->id);
  for (; !unopened_.empty() && std::ssize(open_) < most_open_; unopened_.pop_front()) {
    open_.push_back(unopened_.front());
    // A call from the last rollout may have ended it, which the next `tend` reports.
    if (live_[open_.back()->id].call.joinable()) {
      queue_.wake();
    } else {
      tend(*open_.back());
    }
  }
  return ended;
}

void EpisodeRunner::tend(Episode& episode) {
  Live& live = live_[episode.id];
  if (live.call.joinable()) {
    if (!live.has_returned) return;
    live.call.join();
    episode = std::move(live.advanced);
  }
  if (live.generation) read_turn(episode, live);
  if (!driver_ && episode.state == State::kNew) {
    episode.trajectories.emplace_back().begin_turn(episode.record->tokens);
    episode.state = State::kSampling;
  }
  if (episode.state == State::kSampling) {
    if (!live.generation) start_turn(episode, live);
  } else if (episode.state != State::kEnded) {
    driver_ ? call_driver(episode, live) : episode.end(episode.finish);
  }
}

void EpisodeRunner::start_turn(const Episode& episode, Live& live) {
  const Trajectory& trajectory = episode.trajectories.back();
  const Range turn = trajectory.turns.back();
  live.generation = std::make_shared<Generation>(GenerationRequest{
      .prompt = trajectory.tokens,
      .max_new_tokens = std::min(turn.begin + episode.turn_limit, max_tokens_) - turn.end,
      .keys = {episode.key},
      .continues = !trajectory.response().empty(),
      .begun_tokens = turn.size()});
  queue_.push(live.generation);
}

void EpisodeRunner::read_turn(Episode& episode, Live& live) {
  for (const SampleUpdate& update : live.generation->take_updates({})) {
    episode.trajectories.back().add_sampled(update.tokens, update.logprobs);
    if (!update.finish) continue;
    episode.trajectories.back().routing = update.routing;
    episode.finish = *update.finish;
    episode.state = State::kWaiting;
  }
  if (episode.state == State::kWaiting) live.generation.reset();
}

void EpisodeRunner::call_driver(const Episode& episode, Live& live) {
  using Clock = std::chrono::steady_clock;
  live.advanced = episode;
  live.has_returned = false;
  live.call = std::jthread([this, &live, start = Clock::now()] {
    Episode& own = live.advanced;
    const double waited = own.summary.wait_seconds;
    try {
      driver_->advance(own, live.session);
    } catch (const std::exception& error) {
      own.end(FinishReason::kError);
      own.summary.failure = error.what();
    }
    // An agent's call spans the policy's turns too, so its driver measures the wait itself.
    if (own.summary.wait_seconds == waited) {
      own.summary.wait_seconds += std::chrono::duration<double>(Clock::now() - start).count();
    }
    if (own.state == State::kEnded) live.session.reset();
    live.has_returned = true;
    queue_.wake();
  });
}

}  // namespace ebb::detail
