#pragma once

#include "trainer/config/job.h"

namespace ebb::detail {

using RewardReader = std::function<void(Section& entry, RewardJob& reward)>;

/// Reads the section `data`. The rewards and the environments of its sources join the job's.
void read_data(Section& in, Job& job, const RewardReader& read_reward);

/// Whether a dotted key names training files, in the section `data` or in one of its sources.
inline bool names_training_data(const std::string& key) {
  return key.starts_with("data.") && key.ends_with(".train");
}

inline bool names_data(const std::string& key) {
  return names_training_data(key) || (key.starts_with("data.") && key.ends_with(".validation"));
}

}  // namespace ebb::detail
