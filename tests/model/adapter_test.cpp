// The adapters here come from Ebb's exports, which test_every_family.py checks against `peft`.
#include "model/files/adapter.h"

#include "core/backing_store.h"
#include "core/json.h"
#include "model/files/config_file.h"
#include "model/files/export.h"
#include "model/files/low_rank_update.h"
#include "model/files/weights.h"
#include "model/hub/located_model.h"
#include "model/language_model.h"
#include "model/naming.h"
#include "model/scalar_model.h"
#include "optim/sharded_parameters.h"
#include "tests/model/hub/hub_fixture.h"
#include "tests/support/ranks.h"

namespace ebb::testing {
namespace {

using detail::find_adapter;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

const std::string kWeights = "adapter_model.safetensors";

struct Case {
  std::string model_type;
  std::vector<std::string> modules;
  GridShape shape;
  bool sharded = false;
};

const std::vector<std::string> kWithExperts = {"q_proj", "o_proj", "experts.gate_up_proj",
                                               "experts.down_proj"};

Json config_of(const std::string& model_type) {
  Json config = parse_json(R"({"vocab_size": 50, "hidden_size": 24, "intermediate_size": 20,
    "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 40,
    "num_experts": 4, "num_local_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 10,
    "n_embd": 48, "n_layer": 2, "n_head": 4, "n_positions": 16, "pad_token_id": 0})",
                           "the test");
  config["model_type"] = model_type;
  if (model_type == "gpt2") {
    for (const char* key : {"hidden_size", "num_attention_heads"}) config.erase(key);
  }
  return config;
}

void expect_same_tensors(const fs::path& file, const fs::path& truth, double tolerance = 0) {
  const TensorMap found = read_safetensors(file);
  const TensorMap expected = read_safetensors(truth);
  ASSERT_EQ(found.size(), expected.size());
  for (const auto& [name, tensor] : expected) {
    EXPECT_TRUE(at::allclose(found.at(name), tensor, 0, tolerance)) << name;
  }
}

/// A base, an adapter on it whose every value is random, and the export with that merged in.
struct Folders {
  explicit Folders(const std::string& model_type, const std::vector<std::string>& modules = {}) {
    fs::create_directories(base);
    write_file(base / "config.json", config_of(model_type).dump());
    config = read_model_config(base);
    LanguageModel plain(config, at::kFloat);
    randomize_weights(plain, {1});
    save_model(plain, base, base);
    adapted = config;
    adapted.lora = {3, 7, lora_targets(config, modules)};
    train<LanguageModel>(adapter, merged);
  }

  template <typename Head>
  void train(const fs::path& adapter_folder, const fs::path& merged_folder) const {
    Head model(adapted, at::kFloat);
    load_weights(model, base);
    for (Parameter& parameter : model.parameters()) {
      if (parameter.traits.trainable) parameter.weight.normal_(0, 0.1);
    }
    save_adapter(model, base, adapter_folder);
    save_model(model, base, merged_folder);
  }

  void edit_adapter(const std::function<void(TensorMap&)>& edit) const {
    TensorMap tensors = read_safetensors(adapter / kWeights);
    edit(tensors);
    std::vector<PromisedTensor> promised;
    for (const auto& [name, tensor] : tensors) {
      promised.push_back({name, tensor.sizes().vec(), at::kFloat, [own = tensor] { return own; }});
    }
    write_safetensors(root / kWeights, promised);
    fs::rename(root / kWeights, adapter / kWeights);
  }

  TempDir temporary;
  fs::path root = temporary.path();
  fs::path base = root / "base";
  fs::path adapter = root / "adapter";
  fs::path merged = root / "merged";
  ModelConfig config;
  ModelConfig adapted;
};

/// Loads the adapter as a job does, and exports the adapter if it was continued or else the model.
template <typename Head = LanguageModel>
fs::path load_and_save(const Folders& folders, const ModelConfig& config, const Case& layout = {},
                       int ranks = 1) {
  const fs::path target = folders.root / concat(config.lora ? "continued-" : "merged-", ranks);
  on_ranks(ranks, [&](const Rank& rank) {
    const RankGrid grid = RankGrid::over(rank.world, layout.shape);
    Head model(config, at::kFloat, grid);
    detail::LoadOptions options{grid.data, grid.expert_data, folders.adapter};
    std::optional<ShardedParameters> sharded;
    if (layout.sharded) {
      sharded.emplace(model.parameters(), wrap(model, {}), DataGroups{grid.data, grid.expert_data});
      for (Parameter& shard : sharded->shards()) shard.allocate();
      options = {.adapter = folders.adapter};
    }
    detail::load_weights(model, folders.base, {}, options);
    config.lora ? save_adapter(model, folders.base, target)
                : save_model(model, folders.base, target);
  });
  return target / (config.lora ? kWeights : "model.safetensors");
}

class AdapterLayouts : public ::testing::TestWithParam<Case> {
 protected:
  Folders folders{GetParam().model_type, GetParam().modules};
};

TEST_P(AdapterLayouts, ContinueWithTheSameValues) {
  ModelConfig config = folders.config;
  config.lora = find_adapter(folders.adapter).value().lora;
  EXPECT_EQ(config.lora->targets, folders.adapted.lora->targets);
  const fs::path saved = load_and_save(folders, config, GetParam(), 2);
  expect_same_tensors(saved, folders.adapter / kWeights);
  EXPECT_EQ(read_file(saved.parent_path() / "adapter_config.json"),
            read_file(folders.adapter / "adapter_config.json"));
}

TEST_P(AdapterLayouts, MergeToTheBitsOfOneRank) {
  const fs::path whole = load_and_save(folders, folders.config);
  expect_same_tensors(whole, folders.merged / "model.safetensors", 1e-6);
  expect_same_tensors(load_and_save(folders, folders.config, GetParam(), 2), whole);
}

INSTANTIATE_TEST_SUITE_P(
    Families, AdapterLayouts,
    ::testing::Values(Case{"gpt2", {}, {.tensor = 2}}, Case{"phi3", {}, {.tensor = 2}},
                      Case{"llama", {"v_proj", "up_proj"}, {}}, Case{"llama", {}, {.pipeline = 2}},
                      Case{"llama", {}, {}, true}, Case{"gpt_oss", kWithExperts, {.tensor = 2}},
                      Case{"qwen3_moe", {"experts.down_proj"}, {.expert = 2}},
                      Case{"qwen3_moe", kWithExperts, {.expert = 2}, true}),
    [](const auto& each) { return concat(each.param.model_type, "_", each.index); });

TEST(Adapters, MergeIntoATileOfFp8WithOneRounding) {
  const Tensor values = at::randn({300, 64}).to(at::kFloat8_e4m3fn);
  const detail::BlockScales fp8{at::rand({3, 2}), {100, 32}};
  // The products of these whole numbers are exact.
  const detail::LowRankUpdate update{at::randint(4, {2, 64}, at::kFloat),
                                     at::randint(4, {300, 2}, at::kFloat), 1.0 / 1024};
  const Tensor scales = fp8.scales.repeat_interleave(100, 0).repeat_interleave(32, 1);
  const Tensor truth = values.to(at::kFloat) * scales + update.up.mm(update.down) / 1024;
  const Tile tile{{90, 290}, {20, 50}};
  const Tensor merged = at::empty({200, 30}, at::kBFloat16);
  update.merge(values, fp8, tile, merged);
  EXPECT_TRUE(merged.equal(tile.of(truth).to(at::kBFloat16)));
}

TEST(Adapters, AreMergedIntoAModelThatStreamsFromItsFiles) {
  const Folders folders("llama");
  LanguageModel model(folders.config, at::kFloat);
  load_weights(model, folders.merged);
  const auto stores = detail::stores_in_files(model, folders.base, folders.adapter);
  ASSERT_FALSE(stores.empty());
  for (const auto& [parameter, store] : stores) {
    EXPECT_TRUE(at::allclose(detail::in_memory(store), parameter->weight.flatten(), 0, 1e-6))
        << parameter->name;
  }
  fs::remove(folders.adapter / kWeights);
  EXPECT_THAT([&] { detail::in_memory(stores.begin()->second); },
              ThrowsMessage<Error>(HasSubstr(kWeights + " has changed")));
}

TEST(Adapters, OfAClassifierBringTheirHead) {
  const Folders folders("llama");
  folders.train<ScalarModel>(folders.adapter, folders.merged);
  const Case stages{.shape = {.pipeline = 2}};
  expect_same_tensors(load_and_save<ScalarModel>(folders, folders.adapted, stages, 2),
                      folders.adapter / kWeights);
  expect_same_tensors(load_and_save<ScalarModel>(folders, folders.config, stages, 2),
                      folders.merged / "model.safetensors", 1e-6);
  EXPECT_THAT(
      [&] { detail::check_adapter(LanguageModel(folders.config, at::kFloat), folders.adapter); },
      ThrowsMessage<InputError>(HasSubstr("has a classifier's head")));
}

TEST(Adapters, OfALanguageModelGoUnderANewHead) {
  const Folders folders("llama");
  TensorMap continued = read_safetensors(load_and_save<ScalarModel>(folders, folders.adapted));
  EXPECT_TRUE(continued.at("base_model.model.score.weight").any().item<bool>());
  for (const auto& [name, tensor] : read_safetensors(folders.adapter / kWeights)) {
    EXPECT_TRUE(continued.at(name).equal(tensor)) << name;
  }
  const TensorMap critic = read_safetensors(load_and_save<ScalarModel>(folders, folders.config));
  const std::string query = "model.layers.1.self_attn.q_proj.weight";
  EXPECT_TRUE(
      at::allclose(critic.at(query), read_model_tensors(folders.merged).at(query), 0, 1e-6));
}

TEST(Adapters, OnSomeLayersLeaveTheOthersWithoutEffect) {
  const Folders folders("llama");
  folders.edit_adapter([](TensorMap& tensors) {
    std::erase_if(tensors,
                  [](const auto& each) { return each.first.find(".0.") != std::string::npos; });
  });
  EXPECT_EQ(find_adapter(folders.adapter).value().lora.targets, folders.adapted.lora->targets);
  const TensorMap stored = read_safetensors(folders.adapter / kWeights);
  const TensorMap continued = read_safetensors(load_and_save(folders, folders.adapted));
  EXPECT_EQ(continued.size(), 2 * stored.size());
  for (const auto& [name, tensor] : continued) {
    // A lora_A of zeros would never get a gradient.
    EXPECT_TRUE(stored.contains(name) ? tensor.equal(stored.at(name))
                                      : tensor.any().item<bool>() == name.ends_with("A.weight"))
        << name;
  }
}

TEST(Adapters, WithRsLoraKeepTheirScale) {
  const Folders folders("llama");
  Json config = read_json_file(folders.adapter / "adapter_config.json");
  config["use_rslora"] = true;
  write_file(folders.adapter / "adapter_config.json", config.dump());
  EXPECT_DOUBLE_EQ(find_adapter(folders.adapter).value().lora.scale(), 7 / std::sqrt(3));
  EXPECT_THAT(
      [&] { detail::check_adapter(LanguageModel(folders.adapted, at::kFloat), folders.adapter); },
      ThrowsMessage<InputError>(HasSubstr("cannot be continued with rank 3 and alpha 7")));
}

TEST(Adapters, WithWhatEbbDoesNotTrainAreOnlyMerged) {
  const std::vector<TensorMap> extras = {
      {{"base_model.model.model.embed_tokens.weight", at::ones({50, 24})}},
      {{"base_model.model.model.embed_tokens.lora_embedding_A", at::ones({3, 50})},
       {"base_model.model.model.embed_tokens.lora_embedding_B", at::ones({24, 3})}}};
  for (const TensorMap& extra : extras) {
    const Folders folders("llama");
    folders.edit_adapter([&](TensorMap& tensors) { tensors.insert(extra.begin(), extra.end()); });
    detail::check_adapter(LanguageModel(folders.config, at::kFloat), folders.adapter);
    EXPECT_THAT(
        [&] { detail::check_adapter(LanguageModel(folders.adapted, at::kFloat), folders.adapter); },
        ThrowsMessage<InputError>(HasSubstr("does not train 'model.embed_tokens.")));
  }
}

class AdaptersOnTheHub : public HubFixture {
 protected:
  void publish(const fs::path& adapter) {
    files = {{"adapter_config.json", read_file(adapter / "adapter_config.json")},
             {kWeights, read_file(adapter / kWeights)}};
  }
};

TEST_F(AdaptersOnTheHub, AreDownloadedAndThenFoundOffline) {
  const Folders folders("llama");
  publish(folders.adapter);
  EXPECT_EQ(find_adapter("owner/tiny").value().base, folders.base);
  set("HF_HUB_OFFLINE", "1");
  EXPECT_EQ(read_file(find_adapter("owner/tiny").value().folder / kWeights), files.at(kWeights));
  EXPECT_EQ(detail::LocatedModel::of("owner/tiny", ModelFiles::kAll).folder, folders.base);
}

TEST_F(AdaptersOnTheHub, NameTheirBaseAndItsRevision) {
  const Folders folders("llama");
  files["config.json"] = read_file(folders.base / "config.json");
  locate(ModelFiles::kDescription);
  Json config = read_json_file(folders.adapter / "adapter_config.json");
  config.update({{"base_model_name_or_path", "owner/tiny"}, {"revision", commit}});
  write_file(folders.adapter / "adapter_config.json", config.dump());
  commit = std::string(40, 'b');
  files["config.json"] = "a later commit";
  const detail::Adapter adapter = find_adapter(folders.adapter).value();
  EXPECT_EQ(adapter.base, "owner/tiny");
  EXPECT_EQ(adapter.base_revision, std::string(40, 'a'));
}

TEST_F(AdaptersOnTheHub, InAPickleAreRefused) {
  const Folders folders("llama");
  publish(folders.adapter);
  files.erase(kWeights);
  files["adapter_model.bin"] = "a pickle";
  EXPECT_THAT([] { find_adapter("owner/tiny"); },
              ThrowsMessage<InputError>(HasSubstr("does not read adapter_model.bin")));
}

TEST_F(AdaptersOnTheHub, CostACachedPlainModelNoRequest) {
  files["adapter_config.json"] = "left beside the merged model";
  EXPECT_FALSE(find_adapter("owner/tiny"));
  EXPECT_THAT(weight_offsets(), ::testing::IsEmpty());
  EXPECT_FALSE(find_adapter("owner/tiny"));
  EXPECT_THAT(server.take_requests(), ::testing::IsEmpty());
}

}  // namespace
}  // namespace ebb::testing
