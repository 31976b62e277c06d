#include "episodes/episode_rollouts.h"

#include "core/base64.h"
#include "core/log.h"
#include "core/not_finite.h"
#include "core/step_progress.h"
#include "episodes/agent_driver.h"
#include "episodes/engine_loop.h"
#include "episodes/environment_driver.h"
#include "episodes/environments/source_settings.h"

namespace ebb::detail {
namespace {

/// An open episode may hold a thread and a connection. This many are allowed in any case, and more
/// if it takes more to keep the engine's rows busy.
constexpr int64_t kOpenEpisodes = 1024;

int64_t most_open_episodes(int64_t engine_rows) { return std::max(kOpenEpisodes, 2 * engine_rows); }

TurnFormat format_of(const ModelSource& policy, int64_t max_tokens) {
  TextEncoder encoder(policy.tokenizer, policy.folder);
  if (policy.chat_template) encoder.use_chat_template(*policy.chat_template);
  std::optional<ChatModel> chat;
  if (policy.chat_template || ChatTemplate::exists_in(policy.folder)) {
    chat.emplace(kPolicyRole, std::move(encoder), max_tokens, policy.config.vocab_size);
  }
  return {policy.tokenizer, std::move(chat), policy.config.stop_tokens};
}

/// Gives each episode to the driver of its source of data, or else to the job's.
class DriversBySource : public EpisodeDriver {
 public:
  explicit DriversBySource(std::unique_ptr<EpisodeDriver> of_job) : of_job_(std::move(of_job)) {}

  void add(int64_t source, std::unique_ptr<EpisodeDriver> driver) {
    own_[source] = std::move(driver);
  }

  void advance(Episode& episode, std::unique_ptr<Session>& session) override {
    const auto own = own_.find(episode.record->source);
    (own != own_.end() ? own->second : of_job_)->advance(episode, session);
  }

  void cancel() override {
    of_job_->cancel();
    for (const auto& [source, driver] : own_) driver->cancel();
  }

 private:
  std::unique_ptr<EpisodeDriver> of_job_;
  std::map<int64_t, std::unique_ptr<EpisodeDriver>> own_;
};

}  // namespace

EpisodeRollouts::EpisodeRollouts(Settings settings, Roles& roles, RewardScorer& rewards)
    : settings_(std::move(settings)),
      roles_(roles),
      rewards_(rewards),
      slots_(settings_.rollout.prompts_in_flight(), settings_.rollout.prompts_per_step) {
  if (settings_.episodes.enabled()) rewards_.score_episodes(runs_episodes());
}

EpisodeRollouts::~EpisodeRollouts() {
  queue_.close({{.status = 503, .code = "shutting_down"}, "the training has ended"});
}

bool EpisodeRollouts::runs_episodes() const {
  return roles_.policy().options().grid.tensor.rank() == 0;
}

void EpisodeRollouts::start(const JobRecord& record) {
  if (!runs_episodes()) return;
  runner_.emplace(queue_, settings_.episodes.enabled() ? make_driver(record) : nullptr,
                  *settings_.rollout.max_episode_tokens);
}

std::unique_ptr<EpisodeDriver> EpisodeRollouts::make_driver(const JobRecord& record) {
  const EpisodeJob& job = settings_.episodes;
  const RolloutJob& rollout = settings_.rollout;
  const EpisodeLimits limits{rollout.max_turns, *rollout.max_episode_tokens};
  const TurnFormat& format =
      format_.emplace(format_of(roles_.policy().source(), limits.max_tokens));
  if (!job.agent) {
    const auto driver_of = [&](const EpisodeJob& own) -> std::unique_ptr<EpisodeDriver> {
      if (own.has_tools) {
        const std::string& key = own.environment->tools[0].key;
        with_context(record.locate(key.substr(0, key.rfind('.'))),
                     [&] { format.require_tool_calls(); });
      }
      return std::make_unique<EnvironmentDriver>(
          make_environment(own.environment ? *own.environment : EnvironmentSettings()), format,
          limits, settings_.template_variables);
    };
    auto drivers = std::make_unique<DriversBySource>(driver_of(job));
    for (int64_t source = 0; source < std::ssize(job.of_sources); ++source) {
      if (job.of_sources[source].enabled()) drivers->add(source, driver_of(job.of_sources[source]));
    }
    return drivers;
  }
  with_context(record.locate("agent"), [&] { format.chat(); });
  const HttpOptions http{.host = job.endpoint_host,
                         .port = 0,
                         .max_connections = 2 * most_open_episodes(rollout.samples_per_step())};
  return std::make_unique<AgentDriver>(
      start_agent(*job.agent),
      AgentRules{format,
                 limits,
                 rollout.stop,
                 {rollout.temperature, rollout.top_k, rollout.top_p},
                 settings_.template_variables},
      queue_, http);
}

TrajectoryBatch EpisodeRollouts::generate(const std::vector<const Prompt*>& prompts,
                                          const Position& position, Metrics& metrics) {
  Generator& generator = roles_.generator();
  const RolloutJob& rollout = settings_.rollout;
  const int64_t step = position.progress.step;
  int64_t index = 0;
  slots_.fill([&] {
    EpisodeGroup group{step};
    for (int64_t sample = 0; sample < rollout.samples_per_prompt; ++sample) {
      const RandomKey key = generator.prompt_key(step, position.first + index).at(sample);
      const int64_t id = (position.taken + index) * rollout.samples_per_prompt + sample;
      group.episodes.push_back({id, prompts.at(index), key, generator.turn_limit(key)});
    }
    ++index;
    return group;
  });
  rewards_.begin_round(position.progress, slots_.records(), rollout.prompts_per_step,
                       rollout.samples_per_prompt);
  const Costs costs = run(generator.engine(), slots_, step - rollout.partial.max_staleness);
  const std::vector<EpisodeGroup> groups = take_groups(slots_);

  double longest_wait = 0;
  for (const EpisodeGroup& group : groups) {
    if (rollout.partial.enabled)
      metrics.average("rollout/staleness", static_cast<double>(step - group.first_step));
    for (size_t i = 0; rollout.has_episodes && i < group.episodes.size(); ++i) {
      metrics.average("time/episodes/wait", group.episodes[i].summary.wait_seconds);
      longest_wait = std::max(longest_wait, group.episodes[i].summary.wait_seconds);
    }
  }
  if (rollout.has_episodes) {
    metrics.average("time/episodes/longest_wait", longest_wait);
    metrics.average("time/episodes/engine_idle", costs.idle_seconds);
    metrics.average("memory/prefix_cache_hits", costs.cached_share);
  }
  return finish(groups, "episodes/", metrics);
}

TrajectoryBatch EpisodeRollouts::generate_for_validation(const std::vector<const Prompt*>& prompts,
                                                         const RunProgress& progress,
                                                         Metrics& metrics) {
  Generator& generator = roles_.generator();
  const int64_t count = std::ssize(prompts);
  const int64_t group_size = settings_.validation_samples_per_prompt;
  GroupSlots slots(count, count);
  int64_t index = 0;
  slots.fill([&] {
    EpisodeGroup group;
    for (int64_t sample = 0; sample < group_size; ++sample) {
      // The ids of validation episodes are negative, and so differ from those in training.
      const int64_t id = -1 - ((progress.step * count + index) * group_size + sample);
      group.episodes.push_back({id, prompts[index], generator.validation_key(index).at(sample),
                                settings_.rollout.max_new_tokens});
    }
    ++index;
    return group;
  });
  rewards_.begin_round(progress, prompts, count, group_size);
  run(generator.validation_engine(count), slots, /*due_step=*/0);
  return finish(take_groups(slots), "val/episodes/", metrics);
}

EpisodeRollouts::Costs EpisodeRollouts::run(RolloutEngine& engine, GroupSlots& slots,
                                            int64_t due_step) {
  Role& policy = roles_.policy();
  const RankGrid& grid = roles_.generator().decoding_grid();
  const std::vector<Episode*> own = slots.begin(grid.data.rank(), grid.data.size(), due_step);
  if (runner_) runner_->begin(own, most_open_episodes(engine.options().max_rows));
  const int64_t group_size = slots.group_size();
  StepProgress::expect(std::ssize(own), "episodes");
  StepProgress::advance(std::ranges::count(own, Episode::State::kEnded, &Episode::state));

  JobStop& stop = *policy.runtime().stop;
  std::exception_ptr
      failure;  // It must wait until the other tensor-parallel ranks are told to end.
  const auto tend = [&] {
    try {
      for (Episode* ended : runner_->tend()) {
        StepProgress::advance();
        settle_failure(*ended);
      }
    } catch (const Error&) {
      failure = std::current_exception();
      return false;
    }
    std::vector<EndedSample> samples;
    for (const auto& [episode, group, sample] : slots.take_placed()) {
      if (episode->finish == FinishReason::kError) continue;
      samples.push_back(ended_sample(*episode, group * group_size + sample, group,
                                     settings_.rollout.has_episodes));
    }
    rewards_.add_ended(std::move(samples));
    return !slots.has_enough();
  };
  const int64_t prefilled_before = engine.prefilled_tokens();
  EngineLoop loop(engine, queue_, policy.source().tokenizer.size(),
                  policy.source().config.vocab_size, grid.tensor);
  try {
    stop.begin_pass(grid.data.rank());
    loop.run_rollout([&] { return stop.next_iteration(); }, tend);
    if (failure) std::rethrow_exception(failure);
  } catch (const NotFinite& error) {
    stop.fail(Stopped::Cause::kDivergence, error);
  } catch (const Error& error) {
    if (!failure) throw;
    stop.fail(Stopped::Cause::kFailedReward, error);
  }
  stop.check();
  const auto prefilled = static_cast<double>(engine.prefilled_tokens() - prefilled_before);
  return {loop.idle_seconds(),
          std::max(0.0, 1 - prefilled / std::max(1.0, static_cast<double>(loop.prompt_tokens())))};
}

void EpisodeRollouts::settle_failure(Episode& episode) const {
  if (episode.finish != FinishReason::kError) return;
  const std::optional<double>& on_error =
      settings_.episodes.for_source(episode.record->source).on_error;
  require(on_error.has_value(), "episode ", episode.id, " has failed: ", episode.summary.failure);
  episode.summary.reward = *on_error;
}

std::vector<EpisodeGroup> EpisodeRollouts::take_groups(GroupSlots& slots) const {
  return slots.take_batch(roles_.generator().decoding_grid().world, runs_episodes());
}

TrajectoryBatch EpisodeRollouts::finish(const std::vector<EpisodeGroup>& groups,
                                        const std::string& prefix, Metrics& metrics) const {
  TrajectoryBatch batch = batch_of(groups, settings_.rollout.has_episodes);
  roles_.policy().count_forward(batch.pass_shape({0, batch.size()}));
  if (batch.episodes.empty()) return batch;
  report_episodes(batch, prefix, metrics);
  const auto has_failed = [&](Range samples) {
    return batch.finish_reasons[samples.begin] == FinishReason::kError;
  };
  const std::vector<Range> episodes = batch.episode_ranges();
  const int64_t failed = std::ranges::count_if(episodes, has_failed);
  if (failed > 0 && roles_.generator().decoding_grid().world.rank() == 0) {
    const EpisodeSummary& first =
        *batch.episodes[std::ranges::find_if(episodes, has_failed)->begin];
    log::warning(settings_.episodes.agent ? "agent" : "environment", ".on_error: ", failed,
                 failed == 1 ? " episode gets " : " episodes get ", first.reward,
                 ". The first failure: ", first.failure);
  }
  return batch;
}

std::string EpisodeRollouts::save(const std::vector<Prompt>& records) const {
  return to_base64(Json::to_cbor(slots_.to_json(records)));
}

void EpisodeRollouts::restore(const std::string& saved, const std::vector<Prompt>& records) {
  slots_.restore(Json::from_cbor(from_base64(saved)), records);
}

}  // namespace ebb::detail
