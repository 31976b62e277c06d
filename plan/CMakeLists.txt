target_sources(ebb_base PRIVATE phases.cpp)
target_sources(ebb PRIVATE
  compute_time.cpp grid_shape.cpp microbatch_planner.cpp plan.cpp stage_placer.cpp stage_states.cpp
  step_time.cpp strategy_search.cpp)
