target_sources(ebb_base PRIVATE phases.cpp)
target_sources(ebb PRIVATE grid_shape.cpp microbatch_planner.cpp plan.cpp stage_states.cpp)
