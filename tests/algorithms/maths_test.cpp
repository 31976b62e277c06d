#include "algorithms/maths.h"

#include "core/json.h"
#include "roles/microbatch.h"
#include "tests/support/devices.h"

namespace ebb::testing {
namespace {

Tensor floats(const std::vector<float>& values) { return at::tensor(values); }

/// A published row as Ebb holds it: without its masked entries.
Tensor packed(const Json& row, const Json& mask = {}) {
  std::vector<float> kept;
  for (size_t i = 0; i < row.size(); ++i) {
    if (mask.is_null() || mask[i] == 1) {
      kept.push_back(row[i].is_number() ? row[i].get<float>() : NAN);
    }
  }
  return floats(kept);
}

std::optional<double> optional_number(const Json& object, const std::string& key) {
  return object.contains(key) ? std::optional(object[key].get<double>()) : std::nullopt;
}

Tensor mean_loss(const Tensor& per_token) {
  return per_token.dot(loss_weights({per_token.numel()}, Aggregation::kTokenMean));
}

Tensor advantages_of(const Tensor& rewards, const Tensor& values, double gamma, double lam) {
  return generalized_advantages(rewards, values, {0, values.numel()}, gamma, lam);
}

/// GAE as it is defined: a discounted sum of temporal differences.
Tensor summed_differences(const Tensor& rewards, const Tensor& values, double gamma, double lam) {
  const Tensor differences =
      rewards + gamma * at::cat({values.slice(0, 1), at::zeros({1})}) - values;
  const Tensor index = at::arange(values.numel(), at::kFloat);
  return at::pow(gamma * lam, index - index.unsqueeze(1)).triu().mv(differences);
}

/// What Ebb gives for each of a case's expected values.
std::map<std::string, Tensor> answers_to(const std::string& kind, const Json& in) {
  const Json mask = in.value("mask", Json());
  const auto column = [&](const char* name) { return packed(in[name], mask); };
  if (kind == "gae") {
    const Tensor values = column("values");
    const Tensor rewards =
        token_rewards(at::zeros_like(values), floats({in["final_reward"]}), {0, values.numel()});
    return {{"advantages", advantages_of(rewards, values, in["gamma"], in["lam"])}};
  }
  if (kind == "ppo_clip") {
    const Tensor loss =
        clipped_policy_loss(column("logp"), column("old_logp"), column("advantages"),
                            {in["clip"], in["clip"], optional_number(in, "dual_clip")});
    return {{"per_token", loss}, {"loss", mean_loss(loss)}};
  }
  if (kind == "kl") {
    const auto kl = [&](KlEstimator estimator) {
      return estimate_kl(column("logp"), column("ref_logp"), estimator,
                         {optional_number(in, "input_clamp"), optional_number(in, "output_clamp")});
    };
    return {{"k1", kl(KlEstimator::kK1)},
            {"k2", kl(KlEstimator::kK2)},
            {"k3", kl(KlEstimator::kK3)},
            {"loss", mean_loss(kl(KlEstimator::kK3)) * in.value("coef", 0.0)}};
  }
  if (kind == "grpo") {
    std::vector<Range> groups;
    for (int64_t i = 0; i < std::ssize(in["groups"]); ++i) {
      if (i == 0 || in["groups"][i] != in["groups"][i - 1]) groups.push_back({i, i});
      ++groups.back().end;
    }
    return {{"advantages", group_advantages(column("rewards"), groups, 1e-6)}};
  }
  if (kind == "masked_mean") return {{"mean", mean_loss(column("values"))}};
  if (kind == "masked_moments" || kind == "nan_std") {
    const Tensor values = column("values");
    const Moments moments = moments_of(to_vector<double>(values.masked_select(~values.isnan())));
    const Tensor deviation = floats({static_cast<float>(moments.deviation)});
    return {{"whitened_valid", whiten(values)},
            {"mean", floats({static_cast<float>(moments.mean)})},
            {"var", deviation.square()},
            {"std", deviation}};
  }
  if (kind == "group_stats") {
    std::vector<float> all;
    for (const int group : {0, 1}) {
      const auto scores =
          to_vector<double>(column("rewards").masked_select(column("groups") == group));
      const Moments moments = moments_of(scores);
      for (const double each :
           {moments.mean, moments.deviation, static_cast<double>(scores.size())}) {
        all.push_back(static_cast<float>(each));
      }
    }
    const std::vector<Tensor> columns = floats(all).view({2, 3}).unbind(1);
    return {{"mean", columns[0]}, {"std", columns[1]}, {"count", columns[2]}};
  }
  if (kind == "returns") {
    const Tensor rewards = column("rewards");
    const Tensor returns = discounted_returns(rewards, {0, rewards.numel()}, in["gamma"]);
    return {{"returns", at::zeros({std::ssize(mask)}).masked_scatter(packed(mask) == 1, returns)}};
  }
  if (kind == "token_sum") {
    const Tensor first = packed(in["loss"][0], mask[0]);
    const Tensor second = packed(in["loss"][1], mask[1]);
    const Tensor weights = loss_weights({first.numel(), second.numel()}, Aggregation::kTokenSum);
    // The published loss is scaled for ranks that average their gradients. Ebb's sum them.
    return {{"loss", at::cat({first, second}).dot(weights) * in["dp_size"].get<int>()}};
  }
  ADD_FAILURE() << "no answer to a case of kind " << kind;
  return {};
}

TEST(PpoMaths, PassesThePublishedCases) {
  SKIP_WITHOUT_SHARED_DIR();
  const Json file = read_json_file(shared_dir() / "conformance/rl-numeric/cases.json");
  int checked = 0;
  for (const Json& sample : file.is_array() ? file : file["cases"]) {
    SCOPED_TRACE(sample["source"]["test"].get<std::string>());
    const Json& in = sample["input"];
    if (sample["kind"] == "gae_invariance") {
      const Tensor values = packed(in["values"], in["mask"]);
      const Tensor rewards = in.contains("rewards")
                                 ? packed(in["rewards"], in["mask"])
                                 : at::eye(values.numel())[-1] * in["final_reward"].get<double>();
      EXPECT_TRUE(close(advantages_of(rewards, values, 0.99, 0.95),
                        summed_differences(rewards, values, 0.99, 0.95), 1e-5));
      ++checked;
      continue;
    }
    for (const auto& [name, answer] : answers_to(sample["kind"], in)) {
      if (!sample["expected"].contains(name)) continue;
      const Json& expected = sample["expected"][name];
      const Tensor truth = packed(expected.is_array() ? expected : Json::array({expected}));
      EXPECT_TRUE(at::allclose(answer.flatten(), truth, sample["rtol"], 1e-8, /*equal_nan=*/true))
          << name << answer;
      ++checked;
    }
  }
  EXPECT_EQ(checked, 31);
}

TEST(PpoMaths, NoValueLeaksFromOneResponseIntoTheOneBefore) {
  const std::vector<int64_t> offsets = {0, 2, 3};
  const Tensor rewards = token_rewards(at::zeros({3}), floats({1, 0}), offsets);
  EXPECT_TRUE(close(generalized_advantages(rewards, floats({0, 0, 100}), offsets, 1, 0.95),
                    floats({0.95, 1, -100}), 1e-6));
}

TEST(PpoMaths, LossWeightsSpanAllResponses) {
  EXPECT_TRUE(
      close(loss_weights({1, 3}, Aggregation::kTokenMean), floats({0.25, 0.25, 0.25, 0.25}), 1e-6));
  EXPECT_TRUE(
      close(loss_weights({1, 3}, Aggregation::kSequenceMean), floats({3, 1, 1, 1}) / 6, 1e-6));
  EXPECT_TRUE(
      close(loss_weights({1, 3}, Aggregation::kSequenceSum), floats({0.5, 0.5, 0.5, 0.5}), 1e-6));
}

TEST(PpoMaths, WhiteningInflatesNoRoundingError) {
  EXPECT_EQ(whiten(at::full({7}, 0.35)).abs().max().item<float>(), 0);
  EXPECT_EQ(
      group_advantages(at::full({7}, 0.35, at::kDouble), {{0, 7}}, 1e-30).abs().max().item<float>(),
      0);
  EXPECT_EQ(whiten(floats({3})).item<float>(), 0);
}

TEST(PpoMaths, LeavingOneOutInflatesNoRoundingError) {
  const Tensor scores = floats({0.35, 0.35, 0.35, 0.35, 0.35, 0.35, 0.35, 1.05});
  EXPECT_TRUE(close(group_advantages(scores, {{0, 8}}, 0, Advantage::kLeaveOneOut),
                    floats({-0.1, -0.1, -0.1, -0.1, -0.1, -0.1, -0.1, 0.7}), 1e-6));
}

TEST(PassAtK, IsOneLessTheShareOfSubsetsThatAllFail) {
  EXPECT_DOUBLE_EQ(pass_at_k(5, 2, 1), 0.4);
  EXPECT_DOUBLE_EQ(pass_at_k(5, 2, 2), 1 - 3.0 / 10);
  EXPECT_DOUBLE_EQ(pass_at_k(5, 2, 4), 1);
  EXPECT_DOUBLE_EQ(pass_at_k(5, 0, 5), 0);
}

TEST(PpoMaths, AHugeRatioLeavesTheGradientFinite) {
  const Tensor logprobs = floats({0, 0, 0}).requires_grad_();
  clipped_policy_loss(logprobs, floats({-200, -200, -200}), floats({1, 0, -1}), {})
      .sum()
      .backward();
  EXPECT_TRUE(logprobs.grad().isfinite().all().item<bool>());
}

TEST(PpoMaths, TheKlCoefficientMovesByAtMostAFifthOfItsRate) {
  EXPECT_DOUBLE_EQ(adapt_kl_coef(0.1, 60, 6, 100, 1000), 0.102);
  EXPECT_DOUBLE_EQ(adapt_kl_coef(0.1, 5.4, 6, 100, 1000), 0.099);
}

// Nothing here depends on which ids pad or stop, so no marker can be masked by mistake.
TEST(TrajectoryBatch, EveryResponseTokenIsATarget) {
  TrajectoryBatch experience;
  experience.add_group(Tokens{5, 2, 6}, {Tokens{7, 2}});
  experience.add_group(Tokens{2}, {Tokens{2}});
  const Microbatch batch(experience, {1, 0}, at::kCPU);
  EXPECT_THAT(to_vector<int64_t>(batch.targets()), ::testing::ElementsAre(2, 7, 2));
  EXPECT_THAT(to_vector<float>(batch.take(floats({10, 11, 12}))),
              ::testing::ElementsAre(12, 10, 11));
}

}  // namespace
}  // namespace ebb::testing
