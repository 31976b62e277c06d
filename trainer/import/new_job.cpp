#include "trainer/import/new_job.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "core/error.h"
#include "core/log.h"
#include "core/settings/peer_names.h"
#include "core/text.h"

namespace ebb::detail {
namespace {

constexpr std::string_view kGsm8k =
    R"(  train: hf://openai/gsm8k/main         # Or JSON Lines, JSON, CSV or Parquet files.
  validation: hf://openai/gsm8k/main:test
  as_chat: true                         # A text prompt becomes the user's message.
)";

constexpr std::string_view kRewards =
    R"(rewards:                                # A score is the sum of these.
  - {name: correct, rule: gsm8k}
  # - {name: mine, python: reward.py:compute_score}
)";

constexpr std::string_view kRollout =
    R"(  prompt_template: '{} Work step by step, and end with a line such as "#### 12".'
  max_prompt_tokens: 512
rollout:
  prompts_per_step: 32                  # Batch sizes are over all GPUs.
  samples_per_prompt: 8
  max_new_tokens: 512
train:
  steps: 100                            # Or data_epochs, for passes over the data.
)";

constexpr std::string_view kPairs =
    R"(  train: hf://trl-lib/ultrafeedback_binarized  # Or files with `chosen` and `rejected`.
  validation: hf://trl-lib/ultrafeedback_binarized:test
)";

constexpr std::string_view kLabelled =
    R"(  train: hf://trl-lib/kto-mix-14k       # Or files with `prompt`, `completion` and `label`.
  validation: hf://trl-lib/kto-mix-14k:test
)";

constexpr std::string_view kExamples = R"(  max_tokens: 2048
  overlong: drop                        # Or cut, or refuse.
train:
  examples_per_step: 32                 # Batch sizes are over all GPUs.
  data_epochs: 1                        # Or steps.
)";

constexpr std::string_view kTeacher = R"(  teacher:
    path: Qwen/Qwen2.5-1.5B-Instruct    # It must have the policy's tokenizer.
)";

/// The parts of a job that depend on its algorithm.
struct Template {
  std::string_view algorithms;
  std::string_view lr;
  std::string_view after_policy;
  std::string_view data;
  std::string_view after_data;
};

constexpr Template kTemplates[] = {
    {"grpo ppo dr_grpo dapo gspo rloo reinforce_pp cispo sapo", "1.0e-6", kRewards, kGsm8k,
     kRollout},
    {"distill", "1.0e-5", kTeacher, kGsm8k, kRollout},
    {"sft", "1.0e-5", "", kGsm8k, kExamples},
    {"reward_model", "1.0e-5", "", kPairs, kExamples},
    {"dpo", "1.0e-6", "", kPairs, kExamples},
    {"kto", "1.0e-6", "", kLabelled, kExamples},
};

const Template& template_for(const std::string& algorithm) {
  std::vector<std::string> all;
  for (const Template& each : kTemplates) {
    const std::vector<std::string> names = split_names(each.algorithms);
    if (std::ranges::count(names, algorithm) > 0) return each;
    all.insert(all.end(), names.begin(), names.end());
  }
  throw InputError("--algorithm: expected one of ", join(all), ", got '", algorithm, "'");
}

}  // namespace

void init_job(const fs::path& file, const std::string& algorithm) {
  const Template& parts = template_for(algorithm);
  write_new_file(
      file,
      concat(
          R"(# `ebb plan` checks this job, `ebb data` shows its examples, and `ebb train` runs it.
# The run goes to runs/, under this file's name. Memory and microbatches are planned.
algorithm:
  name: )",
          algorithm, R"(
models:
  policy:
    path: Qwen/Qwen2.5-0.5B-Instruct    # A Hugging Face name or a folder.
    optimizer: {lr: )",
          parts.lr, R"(}
    # lora: {rank: 16}                  # Trains adapters only, which want a higher lr.
)",
          parts.after_policy, "data:\n", parts.data, parts.after_data,
          R"(validation: {every: 20, max_examples: 256}
checkpoint: {every: 20}
)"));
  log::info("wrote ", file.string(), ". Next: ebb plan ", file.string());
}

void require_new_file(const fs::path& file) {
  std::error_code ignored;
  require_input(!fs::exists(fs::symlink_status(file, ignored)), file.string(),
                " exists already. Delete it, or choose another name");
}

void write_new_file(const fs::path& file, const std::string& text) {
  require_new_file(file);
  std::FILE* stream = std::fopen(file.c_str(), "wx");
  if (stream == nullptr)
    throw InputError("cannot write ", file.string(), ": ", std::strerror(errno));
  const bool written = std::fwrite(text.data(), 1, text.size(), stream) == text.size();
  if (std::fclose(stream) == 0 && written) return;
  const std::string cause = std::strerror(errno);
  fs::remove(file);
  throw Error("cannot write ", file.string(), ": ", cause);
}

}  // namespace ebb::detail
