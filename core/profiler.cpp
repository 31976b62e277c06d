#include "core/profiler.h"

#include <torch/csrc/autograd/profiler_kineto.h>

#include <iomanip>

#include "core/cuda/runtime.h"
#include "core/error.h"
#include "core/text.h"

namespace ebb {
namespace {

namespace kineto = torch::autograd::profiler;

constexpr size_t kShownEntries = 24;
constexpr size_t kNameWidth = 110;

template <typename Named>
Named& named(std::vector<Named>& all, const std::string& name) {
  const auto found = std::ranges::find(all, name, &Named::name);
  return found != all.end() ? *found : all.emplace_back(Named{name});
}

std::string shortened(std::string name) {
  for (const std::string_view noise :
       {"void ", "(anonymous namespace)::", "at::native::", "cuda::", "__nv_"}) {
    for (size_t at = 0; (at = name.find(noise)) != std::string::npos;) name.erase(at, noise.size());
  }
  return name.substr(0, kNameWidth);
}

}  // namespace

void Profiler::start() const {
  if (device_.is_cuda()) cuda::synchronize();
  const kineto::ProfilerConfig config(kineto::ProfilerState::KINETO);
  const std::set activities = {device_.is_cuda() ? kineto::ActivityType::CUDA
                                                 : kineto::ActivityType::CPU};
  kineto::prepareProfiler(config, activities);
  kineto::enableProfiler(config, activities, {at::RecordScope::FUNCTION});
}

void Profiler::stop(const std::string& label) {
  if (device_.is_cuda()) cuda::synchronize();
  const auto result = kineto::disableProfiler();
  std::vector<const kineto::KinetoEvent*> events;
  for (const kineto::KinetoEvent& event : result->events()) {
    if (event.deviceType() == device_.type() &&
        (device_.is_cuda() || event.name().starts_with("aten::"))) {
      events.push_back(&event);
    }
  }
  std::ranges::stable_sort(events, {}, &kineto::KinetoEvent::startNs);

  // Time that two events share, by nesting or by an early start, counts for the first.
  Section& section = named(sections_, label);
  uint64_t covered_until = 0;
  for (const kineto::KinetoEvent* event : events) {
    const uint64_t end = event->startNs() + event->durationNs();
    if (end <= covered_until) continue;
    Entry& entry = named(section.entries, shortened(event->name()));
    entry.milliseconds +=
        static_cast<double>(end - std::max(covered_until, event->startNs())) / 1e6;
    ++entry.calls;
    covered_until = end;
  }
}

std::string Profiler::table() const {
  std::string text;
  for (Section section : sections_) {
    std::ranges::sort(section.entries, std::greater(), &Entry::milliseconds);
    double total = 0;
    for (const Entry& entry : section.entries) total += entry.milliseconds;
    text += concat(section.name, ": busy for ", format_fixed(total, 1), " ms\n");
    section.entries.resize(std::min(section.entries.size(), kShownEntries));
    for (const Entry& entry : section.entries) {
      text += concat(std::setw(10), format_fixed(entry.milliseconds, 1), " ms", std::setw(6),
                     format_fixed(100 * entry.milliseconds / total, 1), "%", std::setw(8),
                     entry.calls, " x  ", entry.name, "\n");
    }
  }
  return text;
}

}  // namespace ebb
