#include "data/datasets/examples.h"

#include <utility>

#include "core/ordered_tasks.h"
#include "core/text.h"
#include "data/datasets/conversion.h"
#include "data/datasets/exchange.h"
#include "data/datasets/findings.h"
#include "data/datasets/json_values.h"
#include "data/datasets/length_limit.h"
#include "data/datasets/record_batches.h"

namespace ebb {
namespace {

using namespace datasets;
using detail::Findings;

/// What one thread made of a batch of records.
template <typename Example>
struct Converted {
  std::vector<std::pair<Example, std::string>> examples;  ///< Each has its record's origin.
  Findings findings;
};

template <typename Example, typename Convert>
Converted<Example> convert_batch(const detail::RecordBatch& batch, TextEncoder& encoder,
                                 const Convert& convert) {
  Converted<Example> converted;
  for (const detail::RecordBatch::Record& record : batch.records) {
    converted.findings.start_record(record.origin);
    std::optional<Example> example = with_context(
        record.origin, [&] { return convert(batch.row(record), encoder, converted.findings); });
    if (example) converted.examples.emplace_back(std::move(*example), record.origin);
  }
  return converted;
}

/// Makes an example of each record with `convert(row, encoder, findings)`, on all cores. The
/// examples, the warnings and the first error are the same for any number of cores. `convert` may
/// return nothing, to drop a record that it has noted in the findings.
template <typename Example, typename Convert>
std::vector<Example> read_examples(const DataRule& rule, const TextEncoder& encoder,
                                   Purpose purpose, const std::string& noun,
                                   const Convert& convert) {
  check_format(rule.format);
  std::vector<Example> examples;
  LengthLimit limit(rule, noun);
  Findings findings;
  // With more tasks than cores, no core idles while this thread waits for the oldest task.
  std::vector<TextEncoder> encoders(2 * detail::usable_cpus(), encoder);
  detail::OrderedTasks<Converted<Example>> tasks(encoders.size(), [&](Converted<Example> batch) {
    findings.append(batch.findings);
    for (auto& [example, origin] : batch.examples) {
      if (limit.admit(example, origin)) examples.push_back(std::move(example));
    }
  });
  try {
    detail::for_each_record_batch(rule, purpose, noun, [&](detail::RecordBatch batch) {
      tasks.add([&, batch = std::move(batch)](size_t slot) {
        return convert_batch<Example>(batch, encoders[slot], convert);
      });
    });
  } catch (const InputError&) {
    tasks.finish();  // An earlier record may be bad too.
    throw;
  }
  tasks.finish();
  for (const std::string& warning : findings.warnings()) rule.report(log::Level::kWarning, warning);
  limit.report();
  require_input(!examples.empty(), join({rule.files.begin(), rule.files.end()}),
                ": every record was dropped");
  return examples;
}

/// The record's label. Returns nothing if it is unusable and the rule drops such records.
std::optional<Json> usable_label(const Row& row, const DataRule& rule, Findings& findings) {
  try {
    Json label = row.label(rule.needs_label);
    if (rule.check_label) rule.check_label(label);
    return std::make_optional(std::move(label));
  } catch (const InputError& error) {
    require_input(rule.drops_bad_labels, error.what(),
                  ". To leave out such records, set data.bad_labels to drop");
    findings.note("the label is unusable, so the record was dropped", error.what(), "");
    return std::nullopt;
  }
}

}  // namespace

std::vector<Prompt> read_prompts(const DataRule& rule, TextEncoder& encoder) {
  const auto convert = [&](const Row& row, TextEncoder& encoder,
                           Findings& findings) -> std::optional<Prompt> {
    auto [content, encoded] = detail::convert_prompt(row, rule, encoder, findings);
    Tokens& tokens = encoded.ids;
    require_input(!tokens.empty(), "the prompt is empty");

    std::optional<Json> label = usable_label(row, rule, findings);
    if (!label) return std::nullopt;
    Prompt prompt{std::move(tokens), std::move(content), std::move(*label)};
    if (const Json* name =
            rule.source_column ? find_field(row.record(), *rule.source_column) : nullptr) {
      prompt.source_name = name->is_number() ? name->dump() : std::string(detail::text_of(*name));
    }
    if (!rule.keeps_columns) return prompt;
    prompt.columns = row.record();
    if (prompt.content.is_array()) {
      prompt.template_variables = row.template_variables(rule.format.template_variables);
    }
    return prompt;
  };
  return read_examples<Prompt>(rule, encoder, Purpose::kPrompts, "prompt", convert);
}

std::vector<Demonstration> read_demonstrations(const DataRule& rule, TextEncoder& encoder) {
  const auto convert = [&](const Row& row, TextEncoder& encoder, Findings& findings) {
    return detail::convert_demonstration(row, rule, encoder, findings);
  };
  return read_examples<Demonstration>(rule, encoder, Purpose::kDemonstrations, "example", convert);
}

std::vector<Preference> read_preferences(const DataRule& rule, TextEncoder& encoder) {
  const auto convert = [&](const Row& row, TextEncoder& encoder, Findings& findings) {
    return detail::convert_preference(row, rule, encoder, findings);
  };
  return read_examples<Preference>(rule, encoder, Purpose::kPreferences, "pair", convert);
}

std::vector<Preference> read_feedback(const DataRule& rule, TextEncoder& encoder) {
  const auto convert = [&](const Row& row, TextEncoder& encoder, Findings& findings) {
    return detail::convert_feedback(row, rule, encoder, findings);
  };
  std::vector<Preference> examples;
  for (Preference& pair :
       read_examples<Preference>(rule, encoder, Purpose::kFeedback, "example", convert)) {
    if (!pair.chosen.empty()) examples.push_back({pair.prompt, std::move(pair.chosen), {}});
    if (!pair.rejected.empty()) examples.push_back({pair.prompt, {}, std::move(pair.rejected)});
  }
  return examples;
}

}  // namespace ebb
