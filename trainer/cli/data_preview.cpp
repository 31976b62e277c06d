#include "trainer/cli/data_preview.h"

#include <algorithm>
#include <iomanip>
#include <numeric>
#include <ostream>

#include "core/terminal_text.h"
#include "core/text.h"
#include "data/datasets/json_values.h"
#include "model/hub/locate_data.h"
#include "trainer/checkpoint/model_paths.h"
#include "trainer/inputs/job_inputs.h"

namespace ebb::detail {
namespace {

const std::string kOpenMark = "⟦";
const std::string kCloseMark = "⟧";

/// One sequence that the model reads. A pair has two.
struct Sequence {
  std::string side;  ///< It is empty for a prompt or a demonstration.
  Tokens tokens;
  std::vector<Range> trained;

  int64_t trained_tokens() const {
    int64_t count = 0;
    for (const Range span : trained) count += span.size();
    return count;
  }
};

std::vector<Sequence> sequences_of(const Examples& examples, int64_t index) {
  if (!examples.prompts.empty()) return {{"", examples.prompts[index].tokens, {}}};
  if (!examples.holds_preferences()) {
    Demonstration example = examples.demonstration(index);
    return {{"", std::move(example.tokens), std::move(example.trained)}};
  }
  const Preference pair = examples.preference(index);
  const auto side = [&](const char* name, const Tokens& response) {
    Tokens tokens = pair.prompt;
    tokens.insert(tokens.end(), response.begin(), response.end());
    const Range trained{std::ssize(pair.prompt), std::ssize(tokens)};
    return Sequence{name, std::move(tokens), {trained}};
  };
  if (pair.rejected.empty()) return {side("desirable", pair.chosen)};
  if (pair.chosen.empty()) return {side("undesirable", pair.rejected)};
  return {side("chosen", pair.chosen), side("rejected", pair.rejected)};
}

/// Decodes a sequence as pieces that are untrained and trained in turn. A decoder may strip the
/// space that starts a text, so each piece is what it adds to the text before it.
std::vector<std::string> decode_pieces(const Sequence& sequence, const Tokenizer& tokenizer) {
  std::vector<std::string> pieces;
  std::string before;
  int64_t begin = 0;
  const auto decode_to = [&](int64_t end) {
    const std::span<const TokenId> ids = std::span(sequence.tokens).first(end);
    std::string text = tokenizer.decode(ids, /*skip_special_tokens=*/false);
    pieces.push_back(text.starts_with(before) ? text.substr(before.size())
                                              : tokenizer.decode(ids.subspan(begin), false));
    before = std::move(text);
    begin = end;
  };
  for (const Range span : sequence.trained) {
    decode_to(span.begin);
    decode_to(span.end);
  }
  decode_to(std::ssize(sequence.tokens));
  return pieces;
}

/// Spells out what a terminal would act on, and the marks of trained tokens.
std::string printable(std::string_view text) {
  std::string shown = escape_control_characters(text);
  replace_all(shown, kOpenMark, "\\u27e6");
  replace_all(shown, kCloseMark, "\\u27e7");
  return shown;
}

Json spread_of(std::vector<int64_t> lengths) {
  std::ranges::sort(lengths);
  const int64_t count = std::ssize(lengths);
  const auto percentile = [&](int64_t percent) {
    return lengths[(percent * count + 99) / 100 - 1];
  };
  return {{"min", lengths.front()}, {"median", percentile(50)},
          {"p90", percentile(90)},  {"p99", percentile(99)},
          {"max", lengths.back()},  {"total", std::reduce(lengths.begin(), lengths.end())}};
}

Json measure(const Examples& examples) {
  std::vector<int64_t> tokens;
  std::vector<int64_t> trained;
  for (int64_t index = 0; index < examples.size(); ++index) {
    for (const Sequence& sequence : sequences_of(examples, index)) {
      tokens.push_back(std::ssize(sequence.tokens));
      trained.push_back(sequence.trained_tokens());
    }
  }
  Json lengths = {{"tokens", spread_of(std::move(tokens))}};
  if (examples.prompts.empty()) lengths["trained"] = spread_of(std::move(trained));
  return lengths;
}

Json example_as_json(const Examples& examples, int64_t index, const Tokenizer& tokenizer) {
  Json example = Json::object();
  for (const Sequence& sequence : sequences_of(examples, index)) {
    std::vector<int> mask(sequence.tokens.size());
    for (const Range span : sequence.trained)
      std::fill_n(mask.begin() + span.begin, span.size(), 1);
    Json& shown = sequence.side.empty() ? example : example[sequence.side];
    shown["text"] = tokenizer.decode(sequence.tokens, /*skip_special_tokens=*/false);
    shown["ids"] = sequence.tokens;
    shown["loss_mask"] = mask;
  }
  if (!examples.prompts.empty()) example["label"] = examples.prompts[index].label;
  if (!examples.sources.empty()) example["source"] = examples.source_of(index).name;
  return example;
}

void print_example(const Examples& examples, int64_t index, const Tokenizer& tokenizer,
                   std::ostream& out) {
  for (const Sequence& sequence : sequences_of(examples, index)) {
    out << "--- example " << index + 1;
    if (!examples.sources.empty()) out << ", of " << printable(examples.source_of(index).name);
    out << (sequence.side.empty() ? "" : ", ") << sequence.side << ": " << sequence.tokens.size()
        << " tokens";
    if (examples.prompts.empty()) {
      out << ", " << sequence.trained_tokens() << " trained";
    } else if (const Json& label = examples.prompts[index].label; !label.is_null()) {
      out << ", label " << printable(label.dump());
    }
    out << '\n';
    bool is_trained = false;
    for (const std::string& piece : decode_pieces(sequence, tokenizer)) {
      out << (is_trained ? kOpenMark + printable(piece) + kCloseMark : printable(piece));
      is_trained = !is_trained;
    }
    // The empty marks show where the policy's response will start.
    out << (examples.prompts.empty() ? "" : kOpenMark + kCloseMark) << "\n\n";
  }
}

std::vector<int64_t> first_of_each_source(const Examples& examples, int64_t count) {
  std::vector<int64_t> indices;
  for (int64_t i = 0; i < examples.size(); ++i) {
    const int64_t first = examples.sources.empty() ? 0 : examples.source_of(i).range.begin;
    if (i - first < count) indices.push_back(i);
  }
  return indices;
}

void print_lengths(const Json& lengths, std::ostream& out) {
  constexpr int kWidth = 10;
  out << std::setw(kWidth) << "";
  for (const auto& column : lengths.front().items())
    out << ' ' << std::setw(kWidth) << column.key();
  for (const auto& [name, spread] : lengths.items()) {
    out << '\n' << std::left << std::setw(kWidth) << name << std::right;
    for (const Json& value : spread) out << ' ' << std::setw(kWidth) << value.get<int64_t>();
  }
  out << '\n';
}

}  // namespace

void print_data(Job job, const PreviewOptions& options, std::ostream& out) {
  ModelPaths paths(ModelPaths::Use::kPlan);
  paths.resolve(job);
  // A plan needs no weights either, but it would make up for missing data or a missing tokenizer.
  for (const DataSourceJob& source : job.data.all_sources()) {
    with_context(job.record.locate(source.key + ".train"),
                 [&] { locate_data(source.train, "train"); });
  }
  const JobInputs inputs = JobInputs::open(job, /*for_planning=*/true);
  if (!job.policy.generated_tokenizer && !Tokenizer::exists_in(inputs.policy.folder)) {
    job.record.refuse(job.policy.path_key, "the model has no tokenizer");
  }
  const std::string key = options.validation ? "data.validation" : "data.train";
  const Examples& examples = options.validation ? inputs.data.validation : inputs.data.train;
  if (examples.size() == 0) job.record.refuse(key, "the job has none");
  const Tokenizer& tokenizer = inputs.policy.tokenizer;
  const std::vector<int64_t> shown = first_of_each_source(examples, options.count);

  if (options.as_json) {
    Json list = Json::array();
    for (const int64_t i : shown) list.push_back(example_as_json(examples, i, tokenizer));
    const Json all = {
        {"count", examples.size()}, {"lengths", measure(examples)}, {"examples", list}};
    out << all.dump(-1, ' ', /*ensure_ascii=*/true) << '\n';
    return;
  }
  for (const int64_t i : shown) print_example(examples, i, tokenizer, out);
  out << key << " has " << examples.size() << (examples.size() == 1 ? " example. " : " examples. ")
      << kOpenMark << " and " << kCloseMark
      << (examples.prompts.empty() ? " enclose the trained tokens.\n"
                                   : " stand for the response, which alone is trained.\n");
  print_lengths(measure(examples), out);
}

}  // namespace ebb::detail
