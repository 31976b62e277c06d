#pragma once

#include "core/random.h"
#include "episodes/environment.h"
#include "roles/trajectory_batch.h"

namespace ebb::detail {

/// A prompt, followed by the policy's turns and what it has read between them.
struct Trajectory {
  /// Appends tokens that the policy reads, and starts a turn after them.
  void begin_turn(TokenSpan context);

  /// Appends to the last turn.
  void add_sampled(TokenSpan sampled, const std::vector<float>& sampled_logprobs);

  TokenSpan span(Range positions) const {
    return TokenSpan(tokens).subspan(positions.begin, positions.size());
  }
  TokenSpan prompt() const { return span({0, turns.front().begin}); }
  TokenSpan response() const { return span({turns.front().begin, std::ssize(tokens)}); }

  /// For each token of the response, whether the policy has sampled it.
  std::vector<bool> loss_mask() const;

  Tokens tokens;
  std::vector<float> logprobs;   ///< One for each token. It is 0 unless the token was sampled.
  std::vector<Range> turns;      ///< The positions of the sampled tokens.
  std::vector<int16_t> routing;  ///< For routing replay: that of the last turn that has ended.
};

/// One sample of a prompt, however far it has come. It is plain data, so that it can pass between
/// threads and ranks, and into a checkpoint.
struct Episode {
  enum class State {
    kNew,
    kSampling,  ///< The last turn goes on, or has yet to start.
    kWaiting,   ///< The last turn has ended, and has no answer yet.
    kEnded,
  };

  /// The episode as it was before it started.
  Episode restarted() const { return {id, record, key, turn_limit}; }

  void end(FinishReason reason) {
    state = State::kEnded;
    finish = reason;
  }

  /// Everything but the record.
  Json to_json() const;
  static Episode from_json(const Json& fields, const Prompt* record);

  int64_t id = 0;
  const Prompt* record = nullptr;
  RandomKey key;
  int64_t turn_limit = 0;  ///< The most tokens in one turn.

  State state = State::kNew;
  FinishReason finish = FinishReason::kStop;  ///< Of the last turn, and in the end of the episode.
  /// There are several if an agent has edited its history. The rewards read the last.
  std::vector<Trajectory> trajectories;
  Json template_variables;  ///< They are null in an episode of plain text.
  EpisodeSummary summary;
};

struct EpisodeLimits {
  int64_t max_turns = 0;
  int64_t max_tokens = 0;  ///< Of a trajectory.
};

/// The side of an episode that is not the policy's. It is safe across threads.
class EpisodeDriver {
 public:
  virtual ~EpisodeDriver() = default;

  /// Takes an episode that is new or waiting to its next turn or to its end, and blocks meanwhile.
  /// The caller keeps `session` between the calls for an episode. It is null at first, and after a
  /// resume. A failure is an exception, and `episode` then holds what came before it.
  virtual void advance(Episode& episode, std::unique_ptr<Session>& session) = 0;

  /// Makes every call that waits, and every later one, throw soon.
  virtual void cancel() = 0;
};

class TurnFormat;

/// What an environment or an agent is told of an episode.
EpisodeStart start_of(const Episode& episode, const TurnFormat& format);

}  // namespace ebb::detail
