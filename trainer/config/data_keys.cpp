#include "trainer/config/data_keys.h"

#include "trainer/config/episode_keys.h"

namespace ebb::detail {
namespace {

using namespace bounds;

/// Reads the keys that the section `data` and each of its sources have.
template <typename Data>
void read_files(Section& in, Data& data) {
  in.read_paths("train", data.train);
  in.read_paths("validation", data.validation);
  in.read("prompt_key", data.keys.prompt);
  in.read("label_key", data.keys.label);
  in.read("completion_key", data.keys.completion);
  in.read("chosen_key", data.keys.chosen);
  in.read("rejected_key", data.keys.rejected);
  in.read("system_key", data.keys.system);
  in.read("history_key", data.keys.history);
  in.read("context_key", data.keys.context);
  in.read("reasoning_key", data.keys.reasoning);
  in.read("source_key", data.source_key);
  if (in.has("ignore_columns")) data.keys.ignored.clear();
  in.read_list("ignore_columns", data.keys.ignored);
  in.read("prompt_template", data.format.prompt_template);
  in.read("as_chat", data.format.as_chat);
  in.read("system_prompt", data.format.system_prompt);
  in.read_object("template_variables", data.format.template_variables);
  in.read_choice("keep_reasoning", data.format.keep_reasoning, {"last", "all"});
}

/// A source's name becomes a part of the names of metrics.
void read_name(Section& in, std::string& name) {
  in.read("name", name);
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.' || c > 127;
  };
  if (name.empty() || !std::ranges::all_of(name, is_allowed)) {
    in.refuse("expected a name of letters, digits, _, - and .");
  }
}

void read_source(Section& in, Job& job, const RewardReader& read_reward) {
  const DataJob& data = job.data;
  DataSourceJob source{
      .key = in.name(), .keys = data.keys, .format = data.format, .source_key = data.source_key};
  read_name(in, source.name);
  in.read("weight", source.weight, {.least = 0, .most = 1e12});
  read_files(in, source);
  int64_t count = 0;
  in.list("rewards", [&](Section& entry) {
    RewardJob& reward = job.rewards.emplace_back();
    reward.source = std::ssize(data.sources);
    reward.name = count == 0 ? source.name : concat(source.name, "_", count);
    ++count;
    read_reward(entry, reward);
  });
  read_tools_and_environment(in, job.episodes.of_sources.emplace_back());
  job.data.sources.push_back(std::move(source));
}

}  // namespace

void read_data(Section& in, Job& job, const RewardReader& read_reward) {
  DataJob& data = job.data;
  read_files(in, data);
  in.read_path("chat_template", data.chat_template);
  in.read("max_tokens", data.max_tokens, {.least = 2, .most = kMostCount});
  in.read("max_prompt_tokens", data.max_prompt_tokens, kCount);
  in.read_choice("overlong", data.overlong, {"refuse", "drop", "cut"});
  in.read_choice("bad_labels", data.bad_labels, {"refuse", "drop"});
  in.read("cache", data.cache);
  in.read("shuffle", data.shuffle);
  in.read("random_prompt_tokens", data.random_prompt_tokens, kCount);
  in.list("sources", [&](Section& source) { read_source(source, job, read_reward); });
}

}  // namespace ebb::detail
