target_sources(ebb_base PRIVATE metrics.cpp model_source.cpp)
target_sources(ebb PRIVATE
  expert_balance.cpp footprint.cpp generator.cpp job_stop.cpp microbatch.cpp role.cpp
  role_passes.cpp roles.cpp stage.cpp training.cpp trajectory_batch.cpp update.cpp)
