#include "roles/metrics.h"

#include "core/error.h"
#include "core/text.h"

namespace ebb {

void Metrics::average(const std::string& name, double value) {
  auto& [sum, count] = totals_[name];
  sum += value;
  values_[name] = sum / ++count;
}

std::string Metrics::progress_line(int64_t total_steps, double seconds_left, bool of_rl,
                                   bool measures_kl) const {
  const auto figure = [&](const char* name, int decimals) {
    return format_fixed(values_.at(name).get<double>(), decimals);
  };
  const std::string share =
      values_.contains("peak_share")
          ? format_fixed(100 * values_["peak_share"].get<double>(), 0) + "% of peak  "
          : "";
  const auto labelled = [&](const char* label, const char* name, int decimals) {
    return values_.contains(name) ? concat("  ", label, " ", figure(name, decimals)) : "";
  };
  std::string figures =
      labelled("loss", "policy/loss", 4) + labelled("accuracy", "policy/accuracy", 2);
  if (of_rl) {
    figures = labelled("reward", "reward/mean", 3) + (measures_kl ? labelled("kl", "kl", 3) : "") +
              labelled("length", "rollout/response_tokens", 0);
  }
  if (values_.contains("rollout/truncated")) {
    figures +=
        concat("  cut ", format_fixed(100 * values_["rollout/truncated"].get<double>(), 0), "%");
  }
  figures += labelled("entropy", "policy/entropy", 2) + labelled("grad", "policy/grad_norm", 3);
  return concat("step ", figure("step", 0), "/", total_steps, figures, "  ",
                figure("tokens_per_second", 0), " tokens/s  ", share, figure("time/step", 2),
                " s/step  ", format_duration(seconds_left), " left");
}

std::string Metrics::validation_line() const {
  const Json all = validation();
  std::vector<std::string> parts;
  for (const auto& [name, value] : all.items()) {
    // One figure for each source keeps the line readable.
    if (name.starts_with("source/") && !name.ends_with("/reward") && !name.ends_with("/loss"))
      continue;
    parts.push_back(name + " " + format_fixed(value, 3));
  }
  return join(parts, "  ");
}

Json Metrics::validation() const {
  const std::string prefix = "val/";
  Json found = Json::object();
  for (const auto& [name, value] : values_.items()) {
    if (name.starts_with(prefix)) found[name.substr(prefix.size())] = value;
  }
  return found;
}

}  // namespace ebb
