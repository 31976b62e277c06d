#include "trainer/checkpoint/best.h"

#include "trainer/checkpoint/manifest.h"

namespace ebb::detail {
namespace {

constexpr const char* kRecord = "best.json";
constexpr const char* kLink = "best";

/// The link is only a convenience, and some file systems have none.
void link_to(const fs::path& run, int64_t step) {
  std::error_code error;
  if (fs::is_symlink(run / kLink)) fs::remove(run / kLink);
  if (step > 0) fs::create_directory_symlink(checkpoint_path("", step), run / kLink, error);
  if (error) log::warning("cannot make the link ", (run / kLink).string(), ": ", error.message());
}

bool is_a_cost(const std::string& metric) {
  return metric.ends_with("loss") || ("/" + metric + "/").find("/kl/") != std::string::npos;
}

}  // namespace

std::optional<double> merit_of(const Json& metrics, const CheckpointJob& settings) {
  if (!settings.best_metric || !metrics.contains(*settings.best_metric)) return std::nullopt;
  const Json& value = metrics[*settings.best_metric];
  if (!value.is_number() || !std::isfinite(value.get<double>())) return std::nullopt;
  const bool less_is_better = settings.best_mode == CheckpointJob::BestMode::kAuto
                                  ? is_a_cost(*settings.best_metric)
                                  : settings.best_mode == CheckpointJob::BestMode::kMin;
  return less_is_better ? -value.get<double>() : value.get<double>();
}

std::optional<double> mark_best_checkpoint(const fs::path& run, const CheckpointJob& settings) {
  if (!settings.best_metric) return std::nullopt;
  const std::vector<int64_t> saved = checkpoint_steps(run);
  std::optional<double> most;
  Json best;
  std::ifstream lines(run / "metrics.jsonl");
  for (std::string line; std::getline(lines, line);) {
    const auto step = std::ranges::find_if(
        saved, [&](int64_t each) { return line.starts_with(concat(R"({"step":)", each, ",")); });
    if (step == saved.end()) continue;
    const Json metrics = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (merit_of(metrics, settings) <= most) continue;
    most = merit_of(metrics, settings);
    best = {{"step", *step},
            {"metric", *settings.best_metric},
            {"value", metrics[*settings.best_metric]}};
  }
  if (!most && std::ranges::count(saved, best_step(run)) > 0) return most;
  const int64_t step = most ? best["step"].get<int64_t>() : 0;
  if (step != best_step(run) || !fs::is_symlink(run / kLink)) link_to(run, step);
  most ? write_file(run / kRecord, best.dump() + "\n") : void(fs::remove(run / kRecord));
  return most;
}

int64_t best_step(const fs::path& run) {
  return fs::exists(run / kRecord) ? read_json_file(run / kRecord).value("step", int64_t{0}) : 0;
}

}  // namespace ebb::detail
