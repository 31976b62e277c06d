#pragma once

#include "episodes/episode.h"
#include "episodes/turn_format.h"

namespace ebb::detail {

/// Answers each of the policy's turns with the job's tools and its environment.
class EnvironmentDriver : public EpisodeDriver {
 public:
  /// `template_variables` are the job's. They serve where a record has none of its own.
  EnvironmentDriver(std::unique_ptr<Environment> environment, const TurnFormat& format,
                    EpisodeLimits limits, Json template_variables)
      : environment_(std::move(environment)),
        format_(format),
        limits_(limits),
        template_variables_(std::move(template_variables)) {}

  void advance(Episode& episode, std::unique_ptr<Session>& session) override;
  void cancel() override { environment_->cancel(); }

 private:
  void open(Episode& episode, std::unique_ptr<Session>& session) const;
  void answer(Episode& episode, Session& session) const;
  bool reopen(const Episode& episode, std::unique_ptr<Session>& session) const;

  std::unique_ptr<Environment> environment_;
  const TurnFormat& format_;
  EpisodeLimits limits_;
  Json template_variables_;
};

}  // namespace ebb::detail
