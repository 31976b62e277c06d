add_library(ebb_manager_contract STATIC
  memory/manager_contract.cpp support/devices.cpp support/ranks.cpp support/stream_checker.cpp
  support/stream_checker_hooks.cpp support/tiny_model.cpp)
target_link_libraries(ebb_manager_contract PUBLIC ebb GTest::gmock)
target_precompile_headers(ebb_manager_contract PRIVATE
  <ATen/ATen.h> <filesystem> <gmock/gmock.h> <nlohmann/json.hpp>)

# LibTorch is built with NDEBUG, and without it RecordFunction has another layout.
set_source_files_properties(support/stream_checker_hooks.cpp PROPERTIES
  COMPILE_DEFINITIONS NDEBUG SKIP_PRECOMPILE_HEADERS ON)

if(NOT EBB_TESTS)
  return()
endif()

set(EBB_SHARED_DIR ${PROJECT_SOURCE_DIR}/../shared CACHE PATH
  "Public data and conformance files. Tests that need them are skipped where it is absent")

# Few executables, because each link of LibTorch is slow.
add_executable(ebb_base_tests
  core/allocator_settings_test.cpp core/host_memory_test.cpp core/log_test.cpp
  core/dataset_name_test.cpp core/progress_bar_test.cpp core/random_test.cpp
  data/chat/chat_template_test.cpp data/chat/jinja_test.cpp data/order_test.cpp
  data/datasets/assistant_turns_test.cpp data/datasets/conversations_test.cpp
  data/datasets/examples_test.cpp data/records/parquet_test.cpp data/records/records_test.cpp
  data/stop_strings_test.cpp data/tokenizer/tokenizer_files_test.cpp
  data/tokenizer/tokenizer_test.cpp kernels/attention_schedule_test.cpp memory/planner_test.cpp
  model/config_file_test.cpp model/fingerprint_test.cpp model/untrusted_files_test.cpp
  model/hub/download_test.cpp model/hub/hub_test.cpp model/hub/mock_server.cpp
  model/hub/shared_hub_test.cpp
  parallel/health_test.cpp parallel/placement_test.cpp parallel/resources_test.cpp
  plan/phases_test.cpp rollout/scheduler_test.cpp trainer/job_test.cpp trainer/same_job_test.cpp
  rewards/judge_test.cpp rewards/program_test.cpp rewards/python_test.cpp rewards/rules_test.cpp
  rewards/server_test.cpp
  episodes/failures_test.cpp episodes/keys_test.cpp
  episodes/programs_test.cpp episodes/python_classes_test.cpp
  episodes/python_tools_test.cpp episodes/mcp_test.cpp episodes/openenv_test.cpp
  trainer/watch/watch_test.cpp episodes/tool_calls_test.cpp episodes/families_test.cpp)
target_link_libraries(ebb_base_tests PRIVATE ebb_base GTest::gmock GTest::gtest_main)
# The MCP and OpenEnv servers of the tests need packages of scripts/requirements.txt.
set_source_files_properties(episodes/mcp_test.cpp episodes/openenv_test.cpp PROPERTIES
  COMPILE_DEFINITIONS EBB_PYTHON="${EBB_PYTHON}" SKIP_PRECOMPILE_HEADERS ON)
target_precompile_headers(ebb_base_tests PRIVATE <filesystem> <gmock/gmock.h> <nlohmann/json.hpp>)

add_executable(ebb_tests
  algorithms/maths_test.cpp algorithms/registered_test.cpp compat/released_api_test.cpp
  core/disk_tier_test.cpp core/memory_test.cpp core/stream_checker_test.cpp
  kernels/attention_test.cpp kernels/compact_adamw_test.cpp kernels/delta_net_test.cpp
  kernels/batch_invariance_test.cpp kernels/fp8_test.cpp
  kernels/fused_products_test.cpp kernels/grouped_products_test.cpp
  kernels/huge_tensors_test.cpp kernels/layer_kernels_test.cpp kernels/logits_test.cpp
  memory/flat_tensors_test.cpp memory/managers_test.cpp memory/phases_test.cpp
  memory/stream_order_test.cpp trainer/stream_order_test.cpp
  model/adapter_test.cpp model/hub/mock_server.cpp
  model/cost_test.cpp model/model_test.cpp optim/layouts_test.cpp optim/optimizer_test.cpp
  optim/sharded_parameters_test.cpp rewards/background_test.cpp rollout/engine_test.cpp
  rollout/slots_test.cpp
  trainer/algorithms_test.cpp trainer/checkpoint_test.cpp trainer/failures_test.cpp
  trainer/layouts_test.cpp trainer/plan_test.cpp trainer/streaming_test.cpp trainer/train_test.cpp)
target_link_libraries(ebb_tests PRIVATE ebb_manager_contract GTest::gtest_main)
target_precompile_headers(ebb_tests REUSE_FROM ebb_manager_contract)

set_source_files_properties(compat/released_api_test.cpp PROPERTIES
  COMPILE_OPTIONS -Wno-deprecated-declarations)

# Test code is not worth optimising, and compiles in half the time without.
foreach(target ebb_base_tests ebb_manager_contract ebb_tests)
  target_compile_options(${target} PRIVATE -O0)
endforeach()

add_test(NAME base COMMAND ebb_base_tests --gtest_brief=1)
add_test(NAME library COMMAND ebb_tests --gtest_brief=1)
# pytest runs in three parts, so that they share the cores. The longest suites start first.
set(pytest ${EBB_PYTHON} -m pytest -q -rs)
add_test(NAME command_line_trainer COMMAND ${pytest} tests/trainer)
add_test(NAME command_line_model COMMAND ${pytest} tests/model)
add_test(NAME command_line_rest COMMAND ${pytest} --ignore=tests/trainer --ignore=tests/model)
set(command_line command_line_trainer command_line_model command_line_rest)
set_tests_properties(library ${command_line} PROPERTIES COST 1000)
set_tests_properties(base library ${command_line} PROPERTIES
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  ENVIRONMENT "EBB_BINARY=$<TARGET_FILE:ebb_cli>;EBB_SHARED_DIR=${EBB_SHARED_DIR}")
