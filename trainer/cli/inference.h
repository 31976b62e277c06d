#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>

#include "data/tokenizer/tokenizer_pipeline.h"

/// The commands that answer each JSON line of `in` with one on `out`.
namespace ebb {

struct InferenceOptions {
  std::string model;  ///< A folder or a Hugging Face name.
  std::string device = "auto";
  std::string precision = "fp32";
  int64_t batch_tokens = 4096;
  TokenizerPipeline tokenizer_pipeline = TokenizerPipeline::kAuto;
};

struct GenerateOptions {
  int64_t max_new_tokens = 64;
  double temperature = 0;  ///< 0 is greedy.
  int64_t top_k = 0;
  double top_p = 1;
  int64_t seed = 0;
  int64_t max_rows = 64;
};

void tokenize_lines(const std::string& model, std::istream& in, std::ostream& out);
void tokenize_lines(const InferenceOptions& options, std::istream& in, std::ostream& out);
void score_lines(const InferenceOptions& options, std::istream& in, std::ostream& out);
void generate_lines(const InferenceOptions& options, const GenerateOptions& generation,
                    std::istream& in, std::ostream& out);

}  // namespace ebb
