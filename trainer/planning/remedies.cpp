#include "trainer/planning/remedies.h"

#include "core/text.h"
#include "model/naming.h"
#include "trainer/inputs/job_numerics.h"

namespace ebb::detail {
namespace {

constexpr int64_t kLoraRank = 32;

/// What a remedy may change.
struct Trial {
  Job job;
  Machine machine;
  std::optional<int64_t> longest;  ///< A limit on the data's tokens.
  bool adds_lora = false;
  std::optional<int64_t> episode_tokens;
};

struct Change {
  std::string settings;
  std::function<void(Trial&)> apply;
};

/// Changes of one kind, the mildest first.
using Ladder = std::vector<Change>;

std::vector<std::string> trained_roles(const Job& job) {
  std::vector<std::string> names;
  for (const RoleSpec& role : role_specs(job)) {
    if (role.trained) names.push_back(role.name);
  }
  return names;
}

/// A setting of every trained model.
Change of_trained(const Job& job, const std::string& setting,
                  const std::function<void(Trial&, TrainedModelJob&)>& apply) {
  std::vector<std::string> settings = trained_roles(job);
  for (std::string& role : settings) role = concat("models.", role, ".", setting);
  return {join(settings, " "), [apply](Trial& trial) {
            for (const std::string& role : trained_roles(trial.job)) {
              apply(trial, const_cast<TrainedModelJob&>(trial.job.trained_model(role)));
            }
          }};
}

/// Each undoes a setting that keeps the planner from saving memory.
std::vector<Ladder> freeing_the_planner(const Job& job, const Machine& machine) {
  std::vector<Ladder> ladders;
  const auto add = [&](bool applies, const std::string& settings, void (*apply)(Job&)) {
    if (applies) ladders.push_back({{settings, [apply](Trial& trial) { apply(trial.job); }}});
  };
  add(true, "memory.offload=auto, without the models' own switches", [](Job& to) {
    to.memory.offload = MemoryJob::Offload::kAuto;
    for (const RoleSpec& role : role_specs(to)) to.model(role.name).offloads.clear();
    for (RewardJob& reward : to.rewards) reward.offloads.clear();
  });
  add(!job.memory.overlap, "memory.overlap=true", [](Job& to) { to.memory.overlap = true; });
  add(job.memory.stream_layers != MemoryJob::StreamLayers::kAuto, "memory.stream_layers=auto",
      [](Job& to) { to.memory.stream_layers = MemoryJob::StreamLayers::kAuto; });
  add(job.train.microbatch_tokens.has_value(), "train.microbatch_tokens=null",
      [](Job& to) { to.train.microbatch_tokens.reset(); });
  add(job.train.recompute.has_value(), "train.recompute=auto",
      [](Job& to) { to.train.recompute.reset(); });
  add(job.rollout.cache_tokens.has_value(), "rollout.cache_tokens=null",
      [](Job& to) { to.rollout.cache_tokens.reset(); });
  add(machine.dtype != at::kFloat && job.train.accumulate_allreduce_grads_in_fp32,
      "train.accumulate_allreduce_grads_in_fp32=false",
      [](Job& to) { to.train.accumulate_allreduce_grads_in_fp32 = false; });
  add(machine.ranks > 1, "parallel.sharding=optimizer",
      [](Job& to) { to.parallel.sharding = ParallelJob::Sharding::kOptimizer; });
  add(machine.ranks > 1, "parallel.sharding=full",
      [](Job& to) { to.parallel.sharding = ParallelJob::Sharding::kFull; });
  // On several ranks, a streamed bucket has to be whole on the device for its collectives.
  Ladder& buckets = ladders.emplace_back();
  for (const int size : {64, 16, 4, 1}) {
    if (machine.ranks == 1 || (job.memory.bucket_size_mb > 0 && job.memory.bucket_size_mb <= size))
      continue;
    buckets.push_back({concat("memory.bucket_size_mb=", size),
                       [size](Trial& trial) { trial.job.memory.bucket_size_mb = size; }});
  }
  return ladders;
}

std::vector<Ladder> layouts(const Job& job, const Machine& machine) {
  std::vector<Ladder> ladders;
  for (const auto& [key, member] :
       {std::pair{"tensor", &ParallelJob::tensor}, std::pair{"pipeline", &ParallelJob::pipeline},
        std::pair{"expert", &ParallelJob::expert}}) {
    Ladder& ladder = ladders.emplace_back();
    for (const int times : {2, 4, 8}) {
      const int64_t size = job.parallel.*member * times;
      const int more = size > machine.ranks ? times : 1;
      ladder.push_back(
          {concat("parallel.", key, "=", size,
                  more > 1 ? concat(" on ", more, " times as many such machines") : ""),
           [=](Trial& trial) {
             trial.job.parallel.*member = size;
             trial.job.parallel.data.reset();
             trial.machine.ranks *= more;
           }});
    }
  }
  return ladders;
}

/// These save memory on any job, and so are also tried in pairs.
std::vector<Ladder> smaller_jobs(const Job& job, const JobInputs& inputs, const Machine& machine) {
  Ladder precision, lora, fp8_base, lengths, disk, machines;
  if (machine.dtype == at::kFloat) {
    precision = {{"train.precision=bf16", [](Trial& to) { to.machine.dtype = at::kBFloat16; }}};
  }
  // Both are offered, since a job that only just fits with bf16 can be far faster with int8.
  const auto moments = [&](const char* name, MomentPrecision value) -> Ladder {
    return {of_trained(job, concat("optimizer.moments=", name),
                       [value](Trial&, TrainedModelJob& to) { to.optimizer.moments = value; })};
  };
  if (job.policy.lora.rank == 0) {
    lora = {of_trained(job, concat("lora.rank=", kLoraRank), [](Trial& trial, TrainedModelJob& to) {
      to.lora.rank = kLoraRank;
      trial.adds_lora = true;
    })};
  }
  // Without LoRA the job refuses it, so it then fits only in a pair with that.
  if (!inputs.policy.config.numerics.fp8_weights && machine.device.is_cuda()) {
    fp8_base = {{"models.policy.weight_precision=fp8",
                 [](Trial& to) { to.job.policy.weight_precision = Precision::kFp8; }}};
  }
  for (const int times : {2, 4, 8}) {
    machines.push_back({concat(times, " times as many such machines"), [times](Trial& to) {
                          to.job.parallel.data.reset();
                          to.machine.ranks *= times;
                        }});
    if (job.rollout.has_episodes) {
      const int64_t tokens = inputs.data.episode_tokens / times;
      if (tokens <= inputs.data.longest) continue;
      lengths.push_back({concat("rollout.max_episode_tokens=", tokens),
                         [=](Trial& to) { to.episode_tokens = tokens; }});
      continue;
    }
    const bool of_responses =
        job.algorithm.is_rl() && job.rollout.max_new_tokens >= inputs.data.longest;
    const int64_t tokens =
        (of_responses ? job.rollout.max_new_tokens : inputs.data.longest) / times;
    if (tokens < 16) continue;
    const char* key = of_responses            ? "rollout.max_new_tokens="
                      : job.algorithm.is_rl() ? "data.overlong=drop data.max_prompt_tokens="
                                              : "data.overlong=drop data.max_tokens=";
    lengths.push_back({concat(key, tokens), [=](Trial& to) {
                         if (!of_responses) return void(to.longest = tokens);
                         to.job.rollout.max_new_tokens = tokens;
                         to.job.rollout.random_min_new_tokens.reset();
                       }});
  }
  if (!machine.device_is_host) {
    disk = {{job.memory.disk_path.empty() ? "memory.disk_path=FOLDER, on a disk with room"
                                          : "more room in memory.disk_path and memory.disk_budget",
             [](Trial& to) { to.machine.disk_budget = int64_t{1} << 50; }}};
  }
  return {precision,
          moments("bf16", MomentPrecision::kBf16),
          moments("int8", MomentPrecision::kInt8),
          lora,
          fp8_base,
          lengths,
          disk,
          machines};
}

/// Plans trials. It copies the job's data only once.
class Planner {
 public:
  Planner(const Job& job, JobInputs inputs, const Machine& machine)
      : start_{job, machine}, models_(std::move(inputs)), data_(std::exchange(models_.data, {})) {}

  /// The mildest of the ladder's changes that fits, each on top of `first`.
  std::optional<Remedy> climb(const Ladder& ladder, const Change* first = nullptr) {
    for (const Change& change : ladder) {
      Trial trial = start_;
      if (first != nullptr) first->apply(trial);
      change.apply(trial);
      if (const auto seconds = step_seconds(trial)) {
        return Remedy{(first != nullptr ? first->settings + " with " : "") + change.settings,
                      *seconds};
      }
    }
    return std::nullopt;
  }

 private:
  static void add_lora(const Job& job, JobInputs& inputs) {
    for (const std::string& role : trained_roles(job)) {
      ModelConfig& config = (role == kPolicyRole   ? inputs.policy
                             : role == kCriticRole ? inputs.critic.value()
                                                   : inputs.others.at(role))
                                .config;
      config.lora = {kLoraRank, kLoraRank, lora_targets(config, {})};
    }
    if (job.reference_is_policy()) inputs.reference.reset();
  }

  std::optional<double> step_seconds(const Trial& trial) {
    JobInputs inputs = models_;
    const auto [longest, shortest, episode_tokens] =
        std::tuple(data_.longest, data_.shortest, data_.episode_tokens);
    inputs.data = std::move(data_);
    inputs.data.longest = trial.longest.value_or(longest);
    inputs.data.episode_tokens = trial.episode_tokens.value_or(episode_tokens);
    inputs.data.shortest = std::min(shortest, inputs.data.longest);
    std::optional<double> seconds;
    try {
      if (trial.adds_lora) add_lora(trial.job, inputs);
      choose_numerics(trial.job, inputs);
      const JobPlan plan = JobPlan::make(trial.job, inputs, trial.machine);
      if (plan.fits()) seconds = plan.expected_step_seconds;
    } catch (const InputError&) {
      seconds.reset();  // The change conflicts with another of the job's settings.
    }
    data_ = std::move(inputs.data);
    std::tie(data_.longest, data_.shortest, data_.episode_tokens) =
        std::tie(longest, shortest, episode_tokens);
    return seconds;
  }

  Trial start_;
  JobInputs models_;
  JobData data_;
};

}  // namespace

std::vector<Remedy> find_remedies(const Job& job, const JobInputs& inputs, const Machine& machine) {
  Planner planner(job, inputs, machine);
  std::vector<Remedy> found;
  const auto add = [&](const std::optional<Remedy>& remedy) {
    if (remedy) found.push_back(*remedy);
    return remedy.has_value();
  };
  for (const std::vector<Ladder>& ladders :
       {freeing_the_planner(job, machine), layouts(job, machine)}) {
    for (const Ladder& ladder : ladders) add(planner.climb(ladder));
  }
  std::vector<Ladder> too_little;
  for (const Ladder& ladder : smaller_jobs(job, inputs, machine)) {
    if (!ladder.empty() && !add(planner.climb(ladder))) too_little.push_back(ladder);
  }
  for (size_t first = 0; first < too_little.size(); ++first) {
    for (size_t second = first + 1; second < too_little.size(); ++second) {
      add(planner.climb(too_little[second], &too_little[first].back()));
    }
  }
  return found;
}

}  // namespace ebb::detail
