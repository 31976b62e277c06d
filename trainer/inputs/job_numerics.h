#pragma once

#include "trainer/inputs/job_inputs.h"

namespace ebb::detail {

/// Gives each model the Numerics that the job asks for, and refuses what a model cannot do.
void choose_numerics(const Job& job, JobInputs& inputs);

/// Whether the job's policy computes with a LoRA adapter beside its base, and never with the two
/// merged.
bool keeps_adapter_apart(const Job& job);

/// Refuses what the device cannot do. A GPU that this machine lacks is taken to be a Hopper.
void check_numerics(const Job& job, const JobInputs& inputs, at::Device device,
                    at::ScalarType dtype);

/// Warns if an exact rollout has only a slow attention kernel for the policy on this device.
void warn_of_slow_numerics(const Job& job, const JobInputs& inputs, at::Device device);

/// The dtype for a command's `--precision`. For `fp8` that is the device's usual one, and the
/// config's blocks are put in FP8.
at::ScalarType apply_inference_precision(const std::string& precision, at::Device device,
                                         ModelConfig& config, const fs::path& adapter);

}  // namespace ebb::detail
