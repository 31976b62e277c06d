#include "data/datasets/example_set.h"

#include <algorithm>

#include "data/datasets/example_file.h"

namespace ebb {

int64_t Examples::size() const {
  if (!sources.empty()) return sources.back().range.end;
  if (mapped) return mapped->size();
  return std::ssize(prompts) + std::ssize(demonstrations) + std::ssize(preferences);
}

Demonstration Examples::demonstration(int64_t index) const {
  if (sources.empty()) return mapped ? mapped->at<Demonstration>(index) : demonstrations[index];
  const Source& source = source_of(index);
  return source.examples->demonstration(index - source.range.begin);
}

Preference Examples::preference(int64_t index) const {
  if (sources.empty()) return mapped ? mapped->at<Preference>(index) : preferences[index];
  const Source& source = source_of(index);
  return source.examples->preference(index - source.range.begin);
}

void Examples::add_source(std::string name, Examples examples) {
  const Range range{size(), size() + examples.size()};
  for (Prompt& prompt : std::exchange(examples.prompts, {})) {
    prompt.source = std::ssize(sources);
    if (prompt.source_name.empty()) prompt.source_name = name;
    prompts.push_back(std::move(prompt));
  }
  maps_preferences |= examples.holds_preferences();
  sources.push_back(
      {std::move(name), range, std::make_shared<const Examples>(std::move(examples))});
}

const Examples::Source& Examples::source_of(int64_t index) const {
  return *std::ranges::find_if(sources,
                               [&](const Source& source) { return index < source.range.end; });
}

}  // namespace ebb
