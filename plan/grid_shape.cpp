#include "plan/grid_shape.h"

#include <cmath>

#include "core/settings/setting_error.h"

namespace ebb::detail {
namespace {

struct Obstacle {
  std::string key;
  std::string reason;
};

std::optional<Obstacle> obstacle_in(const std::string& name, const ModelConfig& model,
                                    GridShape shape) {
  const auto undivided = [&](const char* key, int parts, int64_t count, const char* things) {
    return Obstacle{key, concat(parts, " does not divide the ", count, " ", things, " of ", name)};
  };
  const int tensor = shape.tensor;
  if (model.heads % tensor != 0) return undivided("tensor", tensor, model.heads, "heads");
  for (const int64_t kv_heads : {model.kv_heads, model.heads_of(/*sliding=*/true).kv_heads}) {
    if (kv_heads % tensor != 0 && tensor % kv_heads != 0)
      return undivided("tensor", tensor, kv_heads, "KV heads");
  }
  if (model.delta_net && model.delta_net->key_heads % tensor != 0) {
    return undivided("tensor", tensor, model.delta_net->key_heads, "key heads of linear attention");
  }
  const ExpertsConfig experts = model.experts.value_or(ExpertsConfig());
  const bool has_dense =
      !model.experts || experts.beside_mlp || std::ranges::count(experts.in_layer, false) > 0;
  for (const int64_t size :
       {has_dense ? model.mlp_size : 0, experts.mlp_size, experts.shared_mlp_size}) {
    if (size % tensor != 0) return undivided("tensor", tensor, size, "MLP units");
  }
  if (model.layers < shape.pipeline) {
    return Obstacle{"pipeline", concat(name, " has only ", model.layers, " layers")};
  }
  if (shape.pipeline > 1 && (model.layer_input_size > 0 || model.shared_kv_layers > 0)) {
    const char* what =
        model.layer_input_size > 0 ? "per-layer embeddings" : "shared keys and values";
    return Obstacle{"pipeline",
                    concat(name, " has ", what, ", which do not cross pipeline stages")};
  }
  if (experts.count % shape.expert != 0)
    return undivided("expert", shape.expert, experts.count, "experts");
  return std::nullopt;
}

std::optional<Obstacle> obstacle_to(GridShape shape, int ranks, const NamedModels& models) {
  for (const auto& [name, model] : models) {
    if (auto obstacle = obstacle_in(name, *model, shape)) return obstacle;
  }
  if (shape.expert > 1 && std::ranges::none_of(models, [](const auto& each) {
        return each.second->experts.has_value();
      })) {
    return Obstacle{"expert", "no model of the job has experts"};
  }
  if (ranks % (shape.tensor * shape.pipeline * shape.expert) == 0) return std::nullopt;
  const char* key = ranks % shape.tensor != 0                      ? "tensor"
                    : ranks % (shape.tensor * shape.pipeline) != 0 ? "pipeline"
                                                                   : "expert";
  return Obstacle{key, concat("tensor ", shape.tensor, " x pipeline ", shape.pipeline, " x expert ",
                              shape.expert, " does not divide the job's ", ranks,
                              ranks == 1 ? " rank" : " ranks", " (see --nproc)")};
}

GridShape nearest_shape(GridShape wanted, int ranks, const NamedModels& models) {
  const auto distance = [&](GridShape shape) {
    const auto apart = [](double a, double b) { return std::abs(std::log(a / b)); };
    return apart(shape.tensor, wanted.tensor) + apart(shape.pipeline, wanted.pipeline) +
           apart(shape.expert, wanted.expert);
  };
  GridShape best;
  for (int tensor = 1; tensor <= ranks; ++tensor) {
    for (int pipeline = 1; tensor * pipeline <= ranks; ++pipeline) {
      for (int expert = 1; tensor * pipeline * expert <= ranks; ++expert) {
        const GridShape shape{tensor, pipeline, expert};
        if (distance(shape) < distance(best) && !obstacle_to(shape, ranks, models)) best = shape;
      }
    }
  }
  return best;
}

}  // namespace

void check_grid_shape(GridShape shape, int ranks, const NamedModels& models) {
  const auto obstacle = obstacle_to(shape, ranks, models);
  if (!obstacle) return;
  const GridShape nearest = nearest_shape(shape, ranks, models);
  throw SettingError(
      "parallel." + obstacle->key,
      concat(obstacle->reason, ". The nearest layout that works is tensor ", nearest.tensor,
             ", pipeline ", nearest.pipeline, ", expert ", nearest.expert));
}

}  // namespace ebb::detail
