#pragma once

#include "rewards/reward.h"

namespace ebb::detail {

/// A sample as a reward program reads it. The Python worker gets these fields too.
inline Json query_json(const RewardQuery& query) {
  Json sample = {{"prompt", query.prompt},
                 {"response", query.response},
                 {"label", query.label},
                 {"columns", query.columns},
                 {"prompt_tokens", query.prompt_tokens},
                 {"response_tokens", query.response_ids.size()},
                 {"finish_reason", finish_reason_name(query.finish_reason)},
                 {"group", query.group},
                 {"step", query.progress.step},
                 {"validation", query.progress.validation}};
  if (!query.messages.is_null()) sample["messages"] = query.messages;
  return sample;
}

}  // namespace ebb::detail
