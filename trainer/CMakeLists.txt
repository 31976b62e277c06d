target_sources(ebb_base PRIVATE
  config/job.cpp config/job_tree.cpp config/section.cpp metrics.cpp rl/phases.cpp run_folder.cpp)
target_sources(ebb PRIVATE
  cli/command_line.cpp cli/inference.cpp
  plan/activations.cpp plan/job_plan.cpp plan/machine.cpp plan/passes.cpp plan/refusal.cpp
  plan/report.cpp plan/state_sizes.cpp
  rl/loop.cpp rl/maths.cpp rl/updates.cpp
  experience.cpp job_inputs.cpp rewards.cpp roles.cpp rollouts.cpp step_report.cpp train.cpp)
set_source_files_properties(cli/command_line.cpp TARGET_DIRECTORY ebb
  PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_DEFINITIONS EBB_VERSION="${PROJECT_VERSION}")

add_executable(ebb_cli cli/main.cpp)
target_link_libraries(ebb_cli PRIVATE ebb)
set_target_properties(ebb_cli PROPERTIES OUTPUT_NAME ebb)
