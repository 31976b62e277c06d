#pragma once

#include <set>
#include <string>
#include <vector>

#include "model/hub/dataset_card.h"

namespace ebb::detail {

/// The files of a repository that match `glob`, in order. As in `datasets`, a README, a hidden file
/// or a folder such as `__MACOSX` matches only if the glob spells it out.
std::vector<std::string> match_glob(const std::set<std::string>& files, const std::string& glob);

/// The splits that `datasets` sees in the names of `files`, where no card declares any.
std::vector<SplitGlobs> guess_splits(const std::set<std::string>& files);

}  // namespace ebb::detail
