target_sources(ebb_base PRIVATE plan_sizes.cpp planner.cpp state.cpp)
target_sources(ebb PRIVATE
  activation_window.cpp backends.cpp base_trainer_memory_manager.cpp bucketized_flat_tensors.cpp
  flat_tensors.cpp inference_memory_manager.cpp layer_ring.cpp layer_window.cpp memory_manager.cpp
  moment_prefetch.cpp phase_runner.cpp state_window.cpp trainer_memory_manager_v1.cpp
  trainer_memory_manager_v2.cpp trainer_memory_manager_v3.cpp trainer_memory_manager_v4.cpp)
