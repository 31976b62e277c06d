#pragma once

#include <optional>

#include "episodes/http_server.h"
#include "trainer/cli/inference.h"

namespace ebb::detail {

struct ServeOptions {
  HttpOptions http;
  std::optional<std::string> api_key;        ///< Without one, a random key is made and printed.
  std::optional<std::string> chat_template;  ///< A Jinja file that replaces the model's template.
  std::optional<int64_t> max_sequence_tokens;
  int64_t cache_tokens = 32768;
  int64_t max_rows = 256;
};

/// Serves a model until a signal asks it to stop. Once it answers, it writes one JSON line to `out`
/// with the `base_url`, the `model`, and the `api_key` if it has made one.
void serve(const InferenceOptions& inference, const ServeOptions& options, std::ostream& out);

}  // namespace ebb::detail
