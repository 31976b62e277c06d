#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "core/files.h"

/// Checksums that tell whether a model or a file is still the one that a run began with. They are
/// stored in checkpoints, so the way in which they are computed must not change.
namespace ebb::detail {

/// The name under which a model's fingerprint holds the checksum of its tensors.
constexpr const char* kWeightsFingerprint = "weights";

/// A CRC-32C for each config and tokenizer file that the folder has, by the file's name. With
/// `with_weights` it also has one for the tensors, which does not depend on how they are sharded.
/// Weights of up to 1 GiB are read whole. Of larger ones, evenly spaced pieces of every tensor are.
std::map<std::string, uint32_t> fingerprint_model(const fs::path& folder, bool with_weights);

/// A file of up to 1 GiB is read whole. Of a larger one, evenly spaced pieces are.
uint32_t fingerprint_file(const fs::path& file);

}  // namespace ebb::detail
