#pragma once

#include "data/text_encoder.h"
#include "model/hub/hub.h"
#include "model/model.h"

namespace ebb::detail {

/// The files of a model that may be an adapter on a base.
struct LocatedModel {
  /// Like `locate_model`. For an adapter it locates the base too.
  static LocatedModel of(const std::string& model, ModelFiles wanted,
                         const std::optional<std::string>& revision = std::nullopt);

  /// The base's config, with the head that the weights and the adapter give it.
  ModelConfig read_config() const;

  /// Each is the adapter's folder if that has such files, and otherwise the base's.
  const fs::path& tokenizer_folder() const;
  const fs::path& template_folder() const;

  TextEncoder load_encoder(TokenizerPipeline pipeline) const;

  /// Fills an unsplit model, and merges the adapter in.
  void load_into(Model& model) const;

  fs::path folder;   ///< The model itself, or the adapter's base.
  fs::path adapter;  ///< It is empty for a plain model.
};

}  // namespace ebb::detail
