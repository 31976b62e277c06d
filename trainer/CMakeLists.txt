target_sources(ebb_base PRIVATE
  checkpoint/manifest.cpp checkpoint/pruning.cpp checkpoint/run_files.cpp
  checkpoint/same_command.cpp checkpoint/same_job.cpp
  config/job.cpp config/job_checks.cpp config/job_tree.cpp
  config/saved_job.cpp
  example_cache.cpp metrics.cpp rl/options.cpp rl/rollout_health.cpp run_folder.cpp)
target_sources(ebb PRIVATE
  checkpoint/checkpoint.cpp checkpoint/export_checkpoint.cpp checkpoint/resumption.cpp
  checkpoint/fingerprints.cpp checkpoint/pinned_models.cpp checkpoint/tile_files.cpp
  cli/command_line.cpp cli/data_preview.cpp cli/failure.cpp cli/inference.cpp
  cli/newest_weights.cpp
  offline/offline_loop.cpp
  plan/activations.cpp plan/job_plan.cpp plan/layout.cpp plan/machine.cpp plan/passes.cpp
  plan/refusal.cpp plan/report.cpp plan/state_sizes.cpp
  rewards/model_reward.cpp rewards/reward_set.cpp
  rl/advantages.cpp rl/loop.cpp rl/maths.cpp rl/objectives.cpp rl/rollouts.cpp
  roles/expert_balance.cpp roles/role.cpp roles/training.cpp roles/update.cpp
  divergence.cpp experience.cpp job_data.cpp job_inputs.cpp job_stop.cpp phases.cpp run.cpp
  step_report.cpp stop_tokens.cpp train.cpp)
set_source_files_properties(cli/command_line.cpp TARGET_DIRECTORY ebb
  PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_DEFINITIONS EBB_VERSION="${PROJECT_VERSION}")

add_subdirectory(watch)

add_executable(ebb_cli cli/main.cpp)
target_link_libraries(ebb_cli PRIVATE ebb)
set_target_properties(ebb_cli PROPERTIES OUTPUT_NAME ebb)
