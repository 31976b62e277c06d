#pragma once

#include "core/copy_engine.h"
#include "memory/memory_manager.h"
#include "model/language_model.h"

namespace ebb {

/// The policy in a layout that decodes well: each group of tensor ranks holds all the layers and
/// experts, unsharded, and decodes on its own. If the policy multiplies in FP8, the copy holds
/// those weights in FP8. It is only ever dropped, and filled again.
class InferenceCopy : public MemoryManager {
 public:
  /// All ranks construct it together.
  InferenceCopy(const LanguageModel& source, double bucket_size_mb, CopyEngine& engine);

  /// Whether a job with this layout decodes from a copy. With pipeline stages, or with weights that
  /// other ranks hold, every decode step on the trainer's own weights would wait for other ranks.
  static bool is_needed(GridShape shape, bool fully_sharded) {
    return shape.pipeline > 1 || shape.expert > 1 || fully_sharded;
  }

  /// Whether a model decodes from a copy under any layout, which spares quantizing it in each step.
  static bool is_needed(const Numerics& numerics) {
    return numerics.fp8_matmuls && !numerics.fp8_weights;
  }

  static ModelConfig config_for(ModelConfig training);

  /// The copy's grid. Its data ranks do not talk to each other.
  static RankGrid grid_for(const RankGrid& training);

  static int64_t bytes(const ParameterSet& parameters);

  /// Takes the source's present weights. All ranks call it.
  void fill();

  const LanguageModel& model() const { return model_; }

  std::set<const Region*> regions(State state) const override;

 private:
  /// Bytes of the copy that one stage sends to the others.
  struct Bucket {
    Range bytes;
    int stage;
  };

  /// A parameter of the copy that this stage fills.
  struct Filled {
    Parameter* copy;
    const Parameter* original;
    Parameter* row_scales;  ///< It is set if the copy quantizes the original.
  };

  void move_out(State state) override;
  void move_in(State state) override;

  const LanguageModel& source_;
  CopyEngine& engine_;
  LanguageModel model_;
  std::shared_ptr<Region> region_;
  std::vector<Filled> own_;
  std::vector<Bucket> buckets_;
};

}  // namespace ebb
