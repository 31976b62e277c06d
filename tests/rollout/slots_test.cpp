// Rollouts of models whose cache has slots: for recurrent layers, or for the rings of sliding ones.
#include "model/architectures/registry.h"
#include "model/files/weights.h"
#include "rollout/engine.h"
#include "tests/support/devices.h"
#include "tests/support/tiny_model.h"

namespace ebb::testing {
namespace {

constexpr int64_t kLongest = 160;

ModelConfig recurrent_config(int64_t head_size) {
  ModelConfig config = read_architecture({{{"model_type", "qwen3_5_text"},
                                           {"vocab_size", tiny_config().vocab_size},
                                           {"hidden_size", 32},
                                           {"intermediate_size", 48},
                                           {"num_hidden_layers", 2},
                                           {"full_attention_interval", 2},
                                           {"num_attention_heads", 2},
                                           {"num_key_value_heads", 1},
                                           {"head_dim", 2 * head_size},
                                           {"linear_num_key_heads", 1},
                                           {"linear_num_value_heads", 2},
                                           {"linear_key_head_dim", head_size},
                                           {"linear_value_head_dim", head_size}},
                                          ""});
  config.init_deviation = 0.2;
  return config;
}

ModelConfig sliding_config() {
  ModelConfig config = tiny_config();
  config.windows = {17, 0};
  return config;
}

struct Sampler {
  Sampler(const ModelConfig& config, at::TensorOptions tensors, detail::CacheSize size,
          RolloutOptions options)
      : copies(tensors.device()), model(config, tensors), cache(model, size, copies) {
    randomize_weights(model, {0});
    for (Parameter& parameter : model.parameters()) {
      // A slow decay makes every earlier token count.
      if (parameter.name.ends_with("log_decay_rate")) parameter.weight.detach().fill_(-4);
    }
    options.sampling = {{config.vocab_size}};
    options.max_sequence_tokens = kLongest;
    engine.emplace(model, cache, options);
  }

  /// The largest gap between the log-probabilities of the sampled tokens and those of a full pass.
  double gap(Tokens tokens, const Response& response) const {
    tokens.insert(tokens.end(), response.tokens.begin(), response.tokens.end());
    const auto full =
        to_vector<float>(sequence_logprobs(model, tokens).slice(0, -std::ssize(response.tokens)));
    double largest = 0;
    for (size_t i = 0; i < full.size(); ++i) {
      if (response.sampled[i])
        largest = std::max<double>(largest, std::abs(full[i] - response.logprobs[i]));
    }
    return largest;
  }

  CopyEngine copies;
  LanguageModel model;
  KvCache cache;
  std::optional<RolloutEngine> engine;
};

using Slots = OnDevice;
INSTANTIATE_ON_DEVICES(Slots);

TEST_P(Slots, ForkedPreemptedAndExtendedSequencesHaveTheLogprobsOfAFullPass) {
  const std::vector<Tokens> prompts = {tiny_sequence(1, 0), tiny_sequence(17, 1),
                                       tiny_sequence(70, 2)};
  for (const ModelConfig& config : {recurrent_config(8), sliding_config()}) {
    for (const auto& [pages, slots] : {std::pair{100, 6}, {100, 2}, {12, 6}}) {
      SCOPED_TRACE(concat(config.model_type, " with ", pages, " pages and ", slots, " slots"));
      // Rows end in the middle of a burst, on the device by a stop token and on the host by a rule.
      Sampler sampler(config, device, {pages, slots, kLongest},
                      {.stop_tokens = {3, 50, 51},
                       .ends_response = [](TokenSpan turn) { return turn.back() % 20 == 7; },
                       .burst_steps = 5,
                       .headroom_tokens = 0});
      ASSERT_EQ(sampler.cache.layout().slots(), slots);
      RolloutEngine& engine = *sampler.engine;
      for (const Tokens& prompt : prompts) {
        const RandomKey key{prompt.size()};
        engine.add({.prompt = prompt,
                    .max_new_tokens = 20,
                    .keys = {key.at(0), key.at(1)},
                    .keeps_cache = true});
      }
      std::map<SequenceId, int64_t> turns;
      while (engine.has_work()) {
        for (const SequenceId id : engine.step()) {
          if (++turns[id] == 1)
            engine.extend(id, tiny_sequence(id.sample == 0 ? 1 : 40, id.request), 12);
          if (turns[id] == 2) engine.extend(id, {}, 6);
        }
      }
      ASSERT_EQ(turns.size(), 2 * prompts.size());
      for (const auto& [id, count] : turns)
        EXPECT_LT(sampler.gap(prompts[id.request], engine.remove(id)), 1e-4);
    }
  }
}

TEST_P(Slots, ASampleWithALimitOfZeroGoesOnFromItsPrompt) {
  Sampler sampler(recurrent_config(8), device, {100, 3, kLongest}, {.burst_steps = 4});
  RolloutEngine& engine = *sampler.engine;
  const Tokens prompt = tiny_sequence(9, 0);
  const SequenceId idle{engine.add({.prompt = prompt,
                                    .max_new_tokens = 5,
                                    .keys = {RandomKey{1}, RandomKey{2}},
                                    .limits = {0, 5},
                                    .keeps_cache = true}),
                        0};
  while (engine.has_work()) engine.step();
  engine.extend(idle, {}, 6);
  while (engine.has_work()) engine.step();
  EXPECT_LT(sampler.gap(prompt, engine.remove(idle)), 1e-4);
}

TEST_P(Slots, EqualPromptsArePrefilledOnceAndALaterTurnGoesOnFromTheSavedState) {
  for (const ModelConfig& config : {recurrent_config(8), sliding_config()}) {
    Sampler sampler(config, device, {100, 3, kLongest}, {.burst_steps = 4});
    RolloutEngine& engine = *sampler.engine;
    std::vector<Tokens> episodes(3, tiny_sequence(40, 0));
    const auto prefilled_by_a_turn = [&] {
      const int64_t before = engine.prefilled_tokens();
      std::vector<int64_t> requests;
      requests.reserve(episodes.size());
      for (const Tokens& tokens : episodes) {
        requests.push_back(engine.add({.prompt = tokens,
                                       .max_new_tokens = 10,
                                       .keys = {{requests.size()}},
                                       .caches_prefix = true}));
      }
      while (engine.has_work()) engine.step();
      for (size_t i = 0; i < episodes.size(); ++i) {
        const Response response = engine.remove({requests[i]});
        EXPECT_LT(sampler.gap(episodes[i], response), 1e-4);
        std::ranges::copy(response.tokens, std::back_inserter(episodes[i]));
        episodes[i].insert(episodes[i].end(), 5, 7);
      }
      return engine.prefilled_tokens() - before;
    };
    EXPECT_EQ(prefilled_by_a_turn(), 39);
    EXPECT_EQ(prefilled_by_a_turn(), 3 * 5);
    episodes.back()[20] ^= 1;
    EXPECT_EQ(prefilled_by_a_turn(), 2 * 5 + 69);
    engine.drop_cache();
    EXPECT_EQ(prefilled_by_a_turn(), 3 * 84);
  }
}

TEST_P(Slots, TheKernelsOfBf16DecodeWhatTheyScore) {
  ModelConfig sliding = sliding_config();
  sliding.head_size = 64;
  for (const ModelConfig& config : {recurrent_config(128), sliding}) {
    Sampler sampler(config, at::device(device).dtype(at::kBFloat16), {100, 4, kLongest}, {});
    const Tokens prompt = tiny_sequence(70, 0);
    const auto responses = sampler.engine->generate({{prompt, 50, {{0}, {1}, {2}}, {50, 9, 33}}});
    for (const Response& response : responses[0]) EXPECT_LT(sampler.gap(prompt, response), 0.1);
  }
}

TEST(CacheLayout, ASlidingLayerHoldsOnlyItsWindowOfALongSequence) {
  const LanguageModel model(sliding_config(), at::kFloat);
  const int64_t page = KvCache::bytes(model, 1) / 2;  // The bytes of one layer's page.
  EXPECT_EQ(detail::CacheLayout(model, {1000, 4, 4000}).bytes(), (1000 + (4 + 1) * 2) * page);
  EXPECT_EQ(detail::CacheLayout(model, {1000, 4, 63}).bytes(), 2 * page * 1000);
  EXPECT_REFUSED(KvCache::bytes(LanguageModel(recurrent_config(8), at::kFloat), 1), Error,
                 "layer 0 is recurrent");
}

}  // namespace
}  // namespace ebb::testing
