#pragma once

#include "parallel/placement.h"
#include "trainer/config/job.h"

namespace ebb {

struct DeviceContext;

/// Runs a job as one of its ranks, from its newest checkpoint if it has one. Returns false if a
/// signal stopped it before the end.
bool train(const Job& given, const DeviceContext& device_context);

/// The same, after opening the device and meeting the other ranks.
bool train(const Job& job, const Placement& placement = {});

/// Prints, as one JSON object, how `model` does on the job's validation data. An empty name stands
/// for the model that the job starts from. Nothing is trained or written.
void evaluate(Job job, const std::string& model, const Placement& placement, std::ostream& out);

/// Checks a job and prints its memory, without weights or a GPU. If it does not fit, an InputError
/// follows the plan. With 1 for `ranks`, it takes as many as the job's layout asks for.
void print_plan(const Job& given, int ranks, bool as_json, std::ostream& out);

}  // namespace ebb
