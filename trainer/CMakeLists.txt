target_sources(ebb_base PRIVATE
  checkpoint/best.cpp checkpoint/manifest.cpp checkpoint/pruning.cpp checkpoint/run_files.cpp
  checkpoint/same_command.cpp checkpoint/same_job.cpp
  config/data_keys.cpp config/episode_keys.cpp
  config/job.cpp config/job_checks.cpp config/job_tree.cpp config/reward_keys.cpp
  config/saved_job.cpp inputs/example_cache.cpp run/run_folder.cpp)
target_sources(ebb PRIVATE
  assembly/algorithm_loop.cpp assembly/job_parts.cpp assembly/layout.cpp
  checkpoint/data_place.cpp checkpoint/model_paths.cpp checkpoint/parent_run.cpp
  checkpoint/export_checkpoint.cpp checkpoint/fingerprints.cpp checkpoint/pinned_models.cpp
  checkpoint/resume.cpp checkpoint/run_state.cpp checkpoint/saver.cpp checkpoint/tile_files.cpp
  cli/command_line.cpp cli/data_preview.cpp cli/failure.cpp cli/inference.cpp
  cli/newest_weights.cpp cli/report_command.cpp cli/serve.cpp cli/sweep.cpp
  inputs/job_data.cpp inputs/job_inputs.cpp inputs/job_numerics.cpp inputs/stop_tokens.cpp
  planning/job_plan.cpp planning/machine.cpp planning/refusal.cpp planning/remedies.cpp
  planning/report.cpp run/divergence.cpp run/export_policy.cpp
  run/run.cpp run/step_report.cpp train.cpp)
set_source_files_properties(cli/command_line.cpp TARGET_DIRECTORY ebb
  PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_DEFINITIONS EBB_VERSION="${PROJECT_VERSION}")

target_sources(ebb_base PRIVATE cli/track.cpp config/tracker_keys.cpp)
add_subdirectory(track)
add_subdirectory(import)
add_subdirectory(watch)

add_executable(ebb_cli cli/main.cpp)
target_link_libraries(ebb_cli PRIVATE ebb)
set_target_properties(ebb_cli PROPERTIES OUTPUT_NAME ebb)
