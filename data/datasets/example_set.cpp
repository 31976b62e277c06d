#include "data/datasets/example_set.h"

#include "data/datasets/example_file.h"

namespace ebb {

int64_t Examples::size() const {
  if (mapped) return mapped->size();
  return std::ssize(prompts) + std::ssize(demonstrations) + std::ssize(preferences);
}

Demonstration Examples::demonstration(int64_t index) const {
  return mapped ? mapped->at<Demonstration>(index) : demonstrations[index];
}

Preference Examples::preference(int64_t index) const {
  return mapped ? mapped->at<Preference>(index) : preferences[index];
}

}  // namespace ebb
