#include "trainer/run/export_policy.h"

#include "core/cuda/runtime.h"
#include "core/durable_file.h"
#include "core/log.h"
#include "model/files/export.h"
#include "model/files/weights.h"
#include "model/hub/hub.h"
#include "trainer/checkpoint/run_files.h"

namespace ebb::detail {

void export_policy(Loop& loop, const RunningJob& running, int64_t step) {
  const Job& job = running.job;
  const Phase saving{"save", {{kPolicyRole, State::kWeights}}};
  running.runtime.runner.schedule({saving});
  const auto scope = running.runtime.runner.enter(saving);
  const Model& model = loop.trained_roles().front()->model();
  const ModelSource& source = running.inputs.policy;
  const auto publish = [&](const char* name, const std::function<void(const fs::path&)>& save) {
    const fs::path partial = job.output_dir / concat(name, ".partial");
    save(partial);
    // A GPU only notes a failed read of the disk, and every rank's reads have gone into the files.
    if (running.device_context.device.is_cuda()) cuda::synchronize();
    running.runtime.engine.check_disk();
    running.world().barrier();
    if (running.world().rank() != 0) return;
    source.save_tokenizer(partial);
    publish_folder(partial, job.output_dir / name);
    write_file(export_step_file(job.output_dir, name), concat(step, "\n"));
    log::info("the ", name, " is in ", (job.output_dir / name).string());
  };
  if (model.config().lora) {
    SaveOptions options;
    if (is_on_hub(job.policy.path)) options.base_revision = source.folder.filename().string();
    publish("adapter",
            [&](const fs::path& target) { save_adapter(model, job.policy.path, target, options); });
  }
  if (job.policy.lora.merge) {
    SaveOptions options{.shard_bytes = job.train.export_shard_size};
    const std::unique_ptr<Model> whole =
        model.config().numerics.fp8_weights ? model.whole() : nullptr;
    if (whole) {
      options.read_unquantized = initial_tensors(
          *whole, source.random ? std::nullopt : std::optional(source.folder), source.key);
    }
    publish("policy",
            [&](const fs::path& target) { save_model(model, source.folder, target, options); });
  }
}

}  // namespace ebb::detail
