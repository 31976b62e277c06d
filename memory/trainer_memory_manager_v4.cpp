#include "memory/trainer_memory_manager_v4.h"

namespace ebb {

TrainerMemoryManagerV4::TrainerMemoryManagerV4(const TrainerMemoryInputs& inputs)
    : TrainerMemoryManagerV3(inputs,
                             [](const Parameter& parameter) { return !parameter.traits.expert; }),
      experts_(engine()) {
  take_weights(
      experts_, [](const Parameter& parameter) { return parameter.traits.expert; },
      model().groups().expert);
}

void TrainerMemoryManagerV4::move_weights_out() {
  TrainerMemoryManagerV3::move_weights_out();
  experts_.offload();
}

Event TrainerMemoryManagerV4::move_weights_in() {
  return Event::all({TrainerMemoryManagerV3::move_weights_in(), experts_.onload()});
}

}  // namespace ebb
