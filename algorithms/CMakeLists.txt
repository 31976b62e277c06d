target_sources(ebb_base PRIVATE options.cpp registry.cpp)
target_sources(ebb PRIVATE
  advantages.cpp algorithm.cpp cispo.cpp distill.cpp group_filter.cpp kto.cpp maths.cpp
  objectives.cpp policy_gradient.cpp rollout_statistics.cpp sapo.cpp stages.cpp supervised.cpp
  supervised_step.cpp)
