#include "algorithms/advantages.h"
#include "algorithms/registry.h"
#include "algorithms/stages.h"
#include "rewards/registry.h"
#include "tests/trainer/tiny_job.h"

namespace ebb::testing {
namespace {

using ::testing::ElementsAre;

/// A built-in algorithm whose responses count only up to `kept` tokens. What follows them is
/// poisoned. With `masks_first`, the first response of each step does not count at all.
class Masking : public TrainingAlgorithm {
 public:
  Masking(const AlgorithmOptions& options, int64_t kept, bool masks_first)
      : inner_(make_algorithm(options, /*names_reference=*/false)),
        kept_(kept),
        masks_first_(masks_first) {}

  std::vector<RoleSpec> roles() const override { return inner_->roles(); }

  Stages stages(const StageContext& context, int64_t step) override {
    const auto mask = [this](TrajectoryBatch& batch, Metrics& /*metrics*/) {
      for (int64_t i = 0; i < batch.size(); ++i) {
        for (int64_t token = 0; token < batch.response_length(i); ++token) {
          batch.loss_mask.push_back(token < kept_ && (i > 0 || !masks_first_));
          if (!batch.loss_mask.back()) batch.rollout_logprobs[batch.offsets[i] + token] = NAN;
        }
      }
    };
    Stages stages = inner_->stages(context, step);
    stages.insert(stages.begin() + 1, {std::nullopt, mask});
    return stages;
  }

 private:
  std::unique_ptr<TrainingAlgorithm> inner_;
  int64_t kept_;
  bool masks_first_;
};

/// Trains a second model, the probe, to predict the policy's log-probabilities. It counts its
/// steps.
class Probing : public TrainingAlgorithm {
 public:
  explicit Probing(Section& settings) { settings.read("role", role_); }

  bool uses_rewards() const override { return false; }

  std::vector<RoleSpec> roles() const override {
    return {{.name = kPolicyRole, .trained = true},
            {.name = role_, .head = HeadKind::kScalar, .trained = true}};
  }

  Stages stages(const StageContext& context, int64_t step) override {
    Role& policy = context.roles.policy();
    Role& probe = context.roles.at(role_);
    Stages stages = rollout_stages(context, step);
    stages += {probe.inference_phase("probe"), [&](TrajectoryBatch& batch, Metrics& metrics) {
                 batch.columns["guess"] = probe.values(batch);
                 metrics.set("counted", ++steps_);
               }};
    stages += update_stages(context, policy, step, [&](const TrajectoryBatch& batch, Range) {
      return Objective{
          .loss = [&](const Microbatch& part, const Tensor& states, const auto& tally) {
            const Logprobs scores = policy.language_model().logprobs(states, part.targets(), {257});
            return tally(scores.logprob.dot(part.take(batch.columns.at("guess"))), {});
          }};
    });
    return stages += update_stages(context, probe, step, [&](const TrajectoryBatch& batch, Range) {
             return Objective{
                 .loss = [&](const Microbatch& part, const Tensor& states, const auto& tally) {
                   const Tensor guess = probe.scalar_model().scores(states).squeeze(1);
                   return tally((guess - part.take(batch.rollout_logprobs)).square().sum(), {});
                 }};
           });
  }

  Json state() const override { return {{"steps", steps_}}; }
  void restore(const Json& state) override { steps_ = state.at("steps"); }

 private:
  std::string role_ = "probe";
  int64_t steps_ = 0;
};

/// Depends on a response's first token alone, unless it is told to misbehave.
class FirstToken : public Reward {
 public:
  explicit FirstToken(Section& settings) { settings.read("fault", fault_); }

  RewardScores score(const std::vector<RewardQuery>& queries) override {
    if (fault_ == "throws") throw std::out_of_range("no such entry");
    RewardScores scores;
    for (const RewardQuery& query : queries) {
      scores.rewards.push_back(fault_ == "nan" ? NAN : query.response_ids[0] / 100.0);
    }
    if (fault_ == "short") scores.rewards.pop_back();
    return scores;
  }

 private:
  std::string fault_;
};

class Registered : public ::testing::Test {
 protected:
  static void SetUpTestSuite() {
    static const bool kOnce = [] {
      register_algorithm<Probing>("probing");
      register_algorithm("masking", [](Section& in) -> AlgorithmFactory {
        AlgorithmOptions options;
        int64_t kept = 3;
        bool masks_first = false;
        in.section("inner", [&](Section& inner) { options = read_algorithm(inner); });
        in.read("masks_first", masks_first);
        return [=] { return std::make_unique<Masking>(options, kept, masks_first); };
      });
      register_reward<FirstToken>("first_token");
      return true;
    }();
    ASSERT_TRUE(kOnce);
  }

  /// The tiny PPO job, without its keys for the algorithm.
  const Overrides job = {"algorithm=null", "rewards=[{rule: first_token}]", "train.steps=2",
                         "rollout.prompts_per_step=4"};
  const Overrides probing = job + Overrides{"algorithm.name=probing", "rewards=[]"};
};

TEST_F(Registered, MaskedTokensChangeNoStatisticAndNoLoss) {
  for (const std::string name : {"ppo", "grpo", "gspo", "rloo", "reinforce_pp"}) {
    const std::string options = "{name: " + name + ", kl_coef: 0.1, gamma: 0.9, entropy_coef: 0.1}";
    const Overrides common = job + Overrides{"train.minibatch_samples=8"};
    const TinyRun shorter(common + Overrides{"algorithm=" + options, "rollout.max_new_tokens=3"});
    const TinyRun masked(common + Overrides{"algorithm={name: masking, inner: " + options + "}"});
    for (const char* metric : {"policy/loss", "policy/grad_norm", "policy/entropy", "kl",
                               "kl/per_token", "rollout/response_tokens", "rollout/logprob_gap"}) {
      EXPECT_TRUE(at::allclose(at::tensor(masked.column(metric)),
                               at::tensor(shorter.column(metric)), 2e-3, 1e-5))
          << name << " " << metric;
    }
  }
}

TEST_F(Registered, AResponseMayBeMaskedWhole) {
  for (const std::string name : {"ppo", "gspo"}) {
    const Overrides masked = job + Overrides{
                                       "algorithm={name: masking, masks_first: true, inner: "
                                       "{name: " +
                                           name + "}}",
                                       "train.epochs=2"};
    const TinyRun alone(masked + Overrides{"train.microbatch_tokens=1"});
    EXPECT_TRUE(at::allclose(at::tensor(alone.column("policy/grad_norm")),
                             at::tensor(TinyRun(masked).column("policy/grad_norm")), 2e-3, 0));
  }
}

TEST(Advantages, SkipMaskedTokensAndKeepAMaskedResponseInItsGroupsBaseline) {
  TrajectoryBatch batch;
  batch.add_group(Tokens{1}, {Tokens{2, 3, 4}, Tokens{5}});
  batch.loss_mask = {true, false, true, false};
  batch.scores = {4, 2};
  const Tensor rewards = at::tensor({0.0F, 100.0F, 4.0F, 100.0F});
  AlgorithmOptions options{
      .advantage = Advantage::kReturns, .gamma = 0.5, .whiten_advantages = false};
  estimate_advantages(batch, rewards, {}, options);
  EXPECT_THAT(to_vector<float>(batch.advantages), ElementsAre(2, 0, 4, 0));
  options.advantage = Advantage::kGroupCentered;
  estimate_advantages(batch, rewards, {}, options);
  EXPECT_THAT(to_vector<float>(batch.advantages), ElementsAre(1, 0, 1, 0));
}

TEST_F(Registered, ATrainedRoleOfItsOwnIsOffloadedSavedAndResumed) {
  const Overrides three = probing + Overrides{"models.probe.optimizer.lr=1e-2", "train.steps=3"};
  const TinyRun whole(three);
  const TinyRun start(three + Overrides{"train.steps=1", "memory.offload=all"});
  const auto resumed = TinyRun::after(start, three + Overrides{"memory.offload=all"});
  EXPECT_EQ(resumed->file(kWeights), whole.file(kWeights));
  EXPECT_EQ(resumed->column("probe/loss"), whole.column("probe/loss"));
  EXPECT_THAT(resumed->column("counted"), ElementsAre(1, 2, 3));
  EXPECT_GT(resumed->column("memory/moved_bytes").back(), 0);
}

TEST_F(Registered, MistakesAreRefusedByName) {
  EXPECT_REFUSED(TinyRun(probing + Overrides{"algorithm.kl_coef=1"}), InputError, "kl_coef");
  EXPECT_REFUSED(TinyRun(job + Overrides{"algorithm.name=probing"}), InputError, "uses no rewards");
  EXPECT_REFUSED(TinyRun(probing + Overrides{"algorithm.role=../x"}), Error, "lower-case letters");
  EXPECT_REFUSED(TinyRun(probing + Overrides{"algorithm.role=policy"}), Error, "is taken");
  EXPECT_REFUSED(
      TinyRun(probing + Overrides{"data.validation=" +
                                  (source_dir() / "configs/tiny/prompts.jsonl").string()}),
      InputError, "probing has no validation");
  EXPECT_REFUSED(register_algorithm<Probing>("ppo"), Error, "registered already");
  EXPECT_REFUSED(register_reward<FirstToken>("gsm8k"), Error, "registered already");
}

TEST_F(Registered, ARewardThatBreaksItsContractStopsTheJob) {
  const auto run = [&](const std::string& fault) {
    const TinyRun stopped(job + Overrides{"rewards.0.fault=" + fault});
  };
  EXPECT_REFUSED(run("throws"), Error, "rewards.0: no such entry");
  EXPECT_REFUSED(run("nan"), Error, "not a finite number");
  EXPECT_REFUSED(run("short"), Error, "15 scores for 16 samples");
  const TinyRun tolerant(job + Overrides{"rewards.0.fault=nan", "rewards.0.on_error=-1"});
  EXPECT_THAT(tolerant.column("reward/mean"), ElementsAre(-1, -1));
}

}  // namespace
}  // namespace ebb::testing
