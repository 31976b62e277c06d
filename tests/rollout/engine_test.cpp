#include "rollout/engine.h"

#include "core/pieces.h"
#include "memory/inference_memory_manager.h"
#include "model/files/weights.h"
#include "tests/support/allocator_peak.h"
#include "tests/support/devices.h"
#include "tests/support/tiny_model.h"

namespace ebb::testing {
namespace {

using Responses = std::vector<std::vector<Response>>;

constexpr double kTemperature = 0.6;

class Rollout : public OnDevice {
 protected:
  struct Generator {
    Generator(at::TensorOptions tensors, int64_t pages, RolloutOptions options,
              const ModelConfig& config = tiny_config())
        : copies(tensors.device()),
          model(config, tensors),
          memory(model.parameters(), 0, copies),
          cache(model, pages, copies),
          engine(model, cache, std::move(options)) {
      randomize_weights(model, {0});
      for (int64_t layer = 0; layer < config.layers; ++layer) cache.layer(layer).fill_(NAN);
    }

    CopyEngine copies;
    LanguageModel model;
    InferenceMemoryManager memory;
    KvCache cache;
    RolloutEngine engine;
  };

  static RolloutOptions options(int64_t max_rows = 32) {
    return {.sampling = {{101, kTemperature}},
            .max_rows = max_rows,
            .max_sequence_tokens = 80,
            .prefill_tokens = 50};
  }

  std::vector<Request> requests() const {
    std::vector<Request> all;
    all.reserve(prompts.size());
    for (const Tokens& prompt : prompts) {
      const RandomKey key{all.size()};
      all.push_back({prompt, 40 - 7 * std::ssize(all), {key.at(0), key.at(1), key.at(2)}});
    }
    return all;
  }

  /// The largest gap between the engine's log-probabilities and those of one full pass.
  double largest_gap(const LanguageModel& model, const Responses& responses) const {
    double largest = 0;
    for (size_t i = 0; i < prompts.size(); ++i) {
      for (const Response& response : responses[i]) {
        Tokens sequence = prompts[i];
        sequence.insert(sequence.end(), response.tokens.begin(), response.tokens.end());
        const Tensor full = sequence_logprobs(model, sequence, kTemperature)
                                .slice(0, std::ssize(prompts[i]) - 1)
                                .cpu();
        largest =
            std::max(largest, (full - at::tensor(response.logprobs)).abs().max().item<double>());
      }
    }
    return largest;
  }

  static std::vector<Tokens> tokens_of(const Responses& responses) {
    std::vector<Tokens> all;
    for (const std::vector<Response>& group : responses) {
      for (const Response& response : group) all.push_back(response.tokens);
    }
    return all;
  }

  const std::vector<Tokens> prompts = {tiny_sequence(1, 0), tiny_sequence(16, 1),
                                       tiny_sequence(17, 2), tiny_sequence(40, 3),
                                       tiny_sequence(5, 4)};
};
INSTANTIATE_ON_DEVICES(Rollout);

TEST_P(Rollout, ReportsTheTrainersLogprobsAtItsTemperature) {
  ModelConfig windowed = tiny_config();
  windowed.windows = {0, 7};
  windowed.query_key_norm = true;
  for (const ModelConfig& config : {tiny_config(), windowed}) {
    for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
      Generator generator(at::device(device).dtype(dtype), 100, options(), config);
      const Responses responses = generator.engine.generate(requests());
      EXPECT_EQ(responses[1][2].tokens.size(), 33);
      EXPECT_LT(largest_gap(generator.model, responses), dtype == at::kFloat ? 1e-4 : 0.1);
    }
  }
}

TEST_P(Rollout, DrawsDoNotDependOnHowRowsShareTheCache) {
  const auto roomy = tokens_of(Generator(device, 100, options()).engine.generate(requests()));
  EXPECT_NE(roomy[0], roomy[1]);
  EXPECT_EQ(tokens_of(Generator(device, 100, options(2)).engine.generate(requests())), roomy);
  EXPECT_EQ(tokens_of(Generator(device, 7, options()).engine.generate(requests())), roomy);
}

TEST_P(Rollout, ALaterTurnPrefillsOnlyWhatThePrefixCacheLacks) {
  Generator generator(device, 100, options());
  RolloutEngine& engine = generator.engine;
  const auto prefilled_by = [&](Tokens& tokens) {
    const int64_t before = engine.prefilled_tokens();
    const SequenceId id{
        engine.add({.prompt = tokens, .max_new_tokens = 10, .keys = {{1}}, .caches_prefix = true})};
    while (engine.has_work()) engine.step();
    std::ranges::copy(engine.remove(id).tokens, std::back_inserter(tokens));
    return engine.prefilled_tokens() - before;
  };
  Tokens tokens = prompts[3];
  EXPECT_EQ(prefilled_by(tokens), 39);
  tokens.insert(tokens.end(), 5, 7);
  EXPECT_EQ(prefilled_by(tokens), 54 - 48);
  Tokens edited = tokens;
  edited[20] ^= 1;
  EXPECT_EQ(prefilled_by(edited), 64 - 16);
  engine.drop_cache();
  EXPECT_EQ(prefilled_by(tokens), 64);
}

TEST_P(Rollout, ThePrefixCacheChangesNoSampleHoweverSmallItIs) {
  std::vector<Tokens> texts;
  for (int64_t i = 0; i < 24; ++i) {
    Tokens& text = texts.emplace_back(tiny_sequence(20 + 5 * (i % 5), i % 2));
    std::ranges::copy(tiny_sequence(1 + i % 3, i), std::back_inserter(text));
  }
  const auto three_turns = [&](int64_t pages, bool caches_prefix) {
    RolloutOptions crowded = options(8);
    crowded.headroom_tokens = 0;
    Generator generator(device, pages, crowded);
    RolloutEngine& engine = generator.engine;
    std::vector<Tokens> all = texts;
    std::map<int64_t, size_t> owners;
    const auto add = [&](size_t i, bool goes_first) {
      owners[engine.add({.prompt = all[i],
                         .max_new_tokens = 11,
                         .keys = {{i}},
                         .caches_prefix = caches_prefix,
                         .goes_first = goes_first})] = i;
    };
    for (size_t i = 0; i < all.size(); ++i) add(i, false);
    while (engine.has_work()) {
      for (const SequenceId id : engine.step()) {
        const size_t i = owners.at(id.request);
        std::ranges::copy(engine.remove(id).tokens, std::back_inserter(all[i]));
        if (all[i].size() < texts[i].size() + 33) add(i, i % 2 == 0);
      }
    }
    return all;
  };
  const std::vector<Tokens> expected = three_turns(200, false);
  for (const int64_t pages : {6, 9, 14, 200})
    EXPECT_EQ(three_turns(pages, true), expected) << pages;
}

TEST_P(Rollout, ARequestsOwnRuleSamplesAsAnEngineWithThatRule) {
  const std::vector<std::optional<SamplingRule>> rules = {
      SamplingRule{.softmax = {101}, .greedy = true}, std::nullopt, SamplingRule{{101, 1.5}},
      SamplingRule{.softmax = {101, 1.5}, .top_k = 3},
      SamplingRule{.softmax = {101}, .top_p = 0.5}};
  std::vector<Request> mixed = requests();
  for (size_t i = 0; i < rules.size(); ++i) mixed[i].sampling = rules[i];
  RolloutOptions bursts = options();
  bursts.burst_steps = 5;
  const Responses together = Generator(device, 100, bursts).engine.generate(mixed);
  for (size_t i = 0; i < rules.size(); ++i) {
    RolloutOptions own = options();
    own.sampling = rules[i].value_or(own.sampling);
    const Responses alone = Generator(device, 100, own).engine.generate({requests()[i]});
    EXPECT_EQ(tokens_of({together[i]}), tokens_of(alone)) << i;
    EXPECT_THAT(together[i][0].logprobs,
                ::testing::Pointwise(::testing::FloatNear(1e-4), alone[0][0].logprobs));
  }
}

TEST_P(Rollout, PreemptionChangesNoSample) {
  const auto roomy = tokens_of(Generator(device, 100, options()).engine.generate(requests()));
  RolloutOptions crowded = options();
  crowded.headroom_tokens = 0;
  for (const auto& [pages, steps] : {std::pair{6, 1}, {9, 5}, {14, 40}, {23, 1}}) {
    crowded.burst_steps = steps;
    Generator generator(device, pages, crowded);
    const Responses responses = generator.engine.generate(requests());
    EXPECT_EQ(tokens_of(responses), roomy) << pages;
    EXPECT_LT(largest_gap(generator.model, responses), 1e-4) << pages;
  }
}

TEST_P(Rollout, AResponseEndsWithItsFirstStopToken) {
  std::vector<Tokens> expected =
      tokens_of(Generator(device, 100, options()).engine.generate(requests()));
  RolloutOptions stopping = options(7);
  stopping.stop_tokens = {expected[0][0], expected[4][20]};
  for (Tokens& tokens : expected) {
    const auto stop = std::ranges::find_first_of(tokens, stopping.stop_tokens);
    if (stop != tokens.end()) tokens.erase(stop + 1, tokens.end());
  }
  EXPECT_EQ(tokens_of(Generator(device, 100, stopping).engine.generate(requests())), expected);
}

TEST_P(Rollout, BurstsOfAnyLengthGiveTheSameSamples) {
  // Rows end in the middle of a burst by a stop token, by their own limit and by the request's.
  RolloutOptions bursts = options(7);
  bursts.stop_tokens = {3, 50};
  bursts.burst_steps = 1;
  std::vector<Request> limited = requests();
  limited[1].limits = {2, 33, 18};
  const auto stepwise = tokens_of(Generator(device, 100, bursts).engine.generate(limited));
  for (const int64_t steps : {3, 16}) {
    bursts.burst_steps = steps;
    Generator generator(device, 12, bursts);
    const Responses responses = generator.engine.generate(limited);
    EXPECT_EQ(tokens_of(responses), stepwise) << steps;
    EXPECT_LT(largest_gap(generator.model, responses), 1e-4) << steps;
  }
  bursts.burst_steps = 0;
  EXPECT_REFUSED(Generator(device, 100, bursts), Error, "burst_steps");
}

TEST_P(Rollout, TheCpuDecodesInBurstsOnlyWhenAsked) {
  const auto weight_reads = [&](std::optional<int64_t> steps) {
    RolloutOptions bursts = options();
    bursts.burst_steps = steps;
    Generator generator(at::kCPU, 100, bursts);
    int64_t reads = 0;
    generator.model.parameters().begin()->on_use = [&](bool /*with_grad*/) { ++reads; };
    generator.engine.generate({requests()[0]});
    return reads;
  };
  // Each burst starts by waiting for all weights, so fewer bursts mean fewer reads.
  EXPECT_EQ(weight_reads(std::nullopt), weight_reads(1));
  EXPECT_LT(weight_reads(16), weight_reads(1));
}

TEST_P(Rollout, SequencesThatComeGoAndPauseDoNotChangeTheOthers) {
  const Responses expected = Generator(device, 100, options()).engine.generate(requests());
  // With 7 pages, the paused sequence loses its pages and is prefilled again.
  for (const int64_t pages : {100, 7}) {
    RolloutOptions bursts = options(4);
    bursts.burst_steps = 3;
    Generator generator(device, pages, bursts);
    RolloutEngine& engine = generator.engine;
    const int64_t first = engine.add(requests()[0]);
    engine.step();
    engine.pause({first, 0});
    const Response removed = engine.remove({first, 1});
    EXPECT_EQ(removed.finish, FinishReason::kAborted);
    const int64_t second = engine.add(requests()[3]);
    engine.pause({second, 2});  // It has not started.
    while (engine.has_work()) engine.step();
    EXPECT_EQ(engine.response({first, 0}).tokens.size(), 3);
    EXPECT_FALSE(engine.response({first, 0}).finish);

    engine.resume({first, 0});
    engine.resume({second, 2});
    while (engine.has_work()) engine.step();
    for (const int64_t sample : {0, 2}) {
      EXPECT_EQ(engine.response({first, sample}).tokens, expected[0][sample].tokens) << pages;
      EXPECT_EQ(engine.response({second, sample}).tokens, expected[3][sample].tokens) << pages;
      EXPECT_EQ(engine.response({first, sample}).finish, FinishReason::kLength);
    }
    EXPECT_REFUSED(engine.response({first, 1}), Error, "no sample 1");
    EXPECT_REFUSED(engine.generate(requests()), Error, "still holds 5 sequences");
  }
}

TEST_P(Rollout, AnExtendedSequenceHasTheLogprobsOfOneFullPass) {
  ModelConfig windowed = tiny_config();
  windowed.windows = {0, 7};
  for (const auto& [pages, keeps_cache] : {std::pair{100, true}, {100, false}, {8, true}}) {
    RolloutOptions bursts = options(5);
    bursts.burst_steps = 4;  // Rows of the first turn end in the middle of a burst.
    bursts.stop_tokens = {3, 50, 51};
    Generator generator(device, pages, bursts, windowed);
    RolloutEngine& engine = generator.engine;
    for (size_t i = 0; i < prompts.size(); ++i) {
      const RandomKey key{i};
      engine.add(
          {prompts[i], 5 + std::ssize(prompts[i]) % 3, {key.at(0), key.at(1)}, {}, keeps_cache});
    }
    std::map<SequenceId, int64_t> turns;
    while (engine.has_work()) {
      for (const SequenceId id : engine.step()) {
        // The second turn follows some tokens of a tool, and the third follows none.
        const Tokens result = tiny_sequence(++turns[id] == 1 ? 9 + id.sample : 0, id.request);
        if (turns[id] < 3) engine.extend(id, result, 6);
      }
    }
    ASSERT_EQ(turns.size(), 2 * prompts.size());
    for (const auto& [id, count] : turns) {
      const Response response = engine.remove(id);
      EXPECT_EQ(count, 3);
      EXPECT_EQ(std::ranges::count(response.sampled, false), 9 + id.sample);
      Tokens whole = prompts[id.request];
      whole.insert(whole.end(), response.tokens.begin(), response.tokens.end());
      const auto full = to_vector<float>(sequence_logprobs(generator.model, whole, kTemperature)
                                             .slice(0, -std::ssize(response.tokens)));
      for (size_t i = 0; i < full.size(); ++i) {
        EXPECT_NEAR(response.logprobs[i], response.sampled[i] ? full[i] : 0, 1e-4) << pages;
      }
    }
  }
}

TEST_P(Rollout, ExtendingReadsTheCacheUntilThatIsDropped) {
  for (const bool drops : {false, true}) {
    Generator generator(device, 100, options());
    RolloutEngine& engine = generator.engine;
    const SequenceId id{engine.add({prompts[3], 4, {RandomKey{1}}, {}, /*keeps_cache=*/true}), 0};
    EXPECT_REFUSED(engine.extend(id, prompts[4], 4), Error, "still decoding");
    while (engine.has_work()) engine.step();
    EXPECT_REFUSED(engine.extend(id, prompts[3], 4), Error, "may reach 88 tokens");
    generator.cache.layer(0).fill_(NAN);
    if (drops) engine.drop_cache();
    engine.extend(id, prompts[4], 4);
    if (drops) {
      while (engine.has_work()) engine.step();
      EXPECT_EQ(engine.response(id).tokens.size(), 13);
    } else {
      EXPECT_REFUSED(engine.step(), Error, "not finite");
    }
  }
}

TEST_P(Rollout, NeverDrawsAnIdWithoutAToken) {
  RolloutOptions narrow = options();
  narrow.sampling.softmax.vocab_size = 3;
  for (const Tokens& tokens :
       tokens_of(Generator(device, 100, narrow).engine.generate(requests()))) {
    EXPECT_THAT(tokens, ::testing::Each(::testing::Lt(3)));
  }
}

TEST_P(Rollout, FollowsTheWeightsAcrossAnOffloadAndAnUpdate) {
  Generator generator(device, 100, options());
  const auto first = tokens_of(generator.engine.generate(requests()));
  generator.cache.offload(State::kKvCache);
  EXPECT_REFUSED(generator.engine.generate(requests()), Error, "the KV cache");
  generator.memory.offload_weights();
  generator.cache.onload(State::kKvCache);
  EXPECT_REFUSED(generator.engine.generate(requests()), Error, "offloaded");
  generator.memory.onload_weights();
  EXPECT_EQ(tokens_of(generator.engine.generate(requests())), first);

  randomize_weights(generator.model, {1});
  EXPECT_LT(largest_gap(generator.model, generator.engine.generate(requests())), 1e-4);
  for (Parameter& parameter : generator.model.parameters()) parameter.weight.fill_(NAN);
  EXPECT_REFUSED(generator.engine.generate(requests()), Error, "not finite");
}

TEST_P(Rollout, ForksManyPagesWithinThePlansMargin) {
  const LanguageModel model(tiny_config(), device);
  const int64_t forks = 3 * detail::kMostPieceBytes / KvCache::bytes(model, 1) / 2;
  CopyEngine copies(device);
  const KvCache cache(model, 2 * forks, copies);
  const Tensor last = cache.layer(model.config().layers - 1);
  last.normal_();
  const Tensor before = last.chunk(2)[0].clone();
  const Tensor pages = at::arange(2 * forks).view({2, forks});
  const AllocatorPeak peak(device);
  cache.copy_pages(to_vector<int64_t>(pages[0]), to_vector<int64_t>(pages[1]));
  EXPECT_LE(peak.bytes(), detail::kMostPieceBytes + mebibytes(1));
  EXPECT_TRUE(last.equal(at::cat({before, before})));
}

}  // namespace
}  // namespace ebb::testing
