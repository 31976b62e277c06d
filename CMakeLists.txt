cmake_minimum_required(VERSION 3.22)
project(ebb VERSION 0.1.0 LANGUAGES CXX)

option(EBB_TESTS "Build the tests and examples" ${PROJECT_IS_TOP_LEVEL})
option(EBB_MANAGER_CONTRACT "Build the managers' contract suite even without the tests" OFF)
option(EBB_INSTALL "Make the rules to install and to pack" ${PROJECT_IS_TOP_LEVEL})
option(EBB_WHEEL "Install as a Python wheel. pip turns this on" OFF)
option(EBB_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)
option(EBB_WERROR "Treat warnings as errors" OFF)

include(cmake/Toolchain.cmake)
if(EBB_WHEEL)
  include(cmake/Pip.cmake)
endif()
include(cmake/Dependencies.cmake)
include(cmake/BuildHeaders.cmake)
if(ebb_problems)
  list(JOIN ebb_problems "\n" ebb_problems)
  message(FATAL_ERROR "${ebb_problems}\nIn a checkout, scripts/setup installs what Ebb needs. "
    "EBB_CUDA=OFF does without CUDA, and EBB_PARQUET=OFF without Arrow.")
endif()
message(STATUS "Ebb: Parquet is ${EBB_PARQUET}")

# What needs no LibTorch compiles apart: it is faster, and spdlog cannot see LibTorch's headers.
add_library(ebb_base STATIC)
target_include_directories(ebb_base PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/compat>)
target_compile_features(ebb_base PUBLIC cxx_std_20)
target_link_options(ebb_base INTERFACE ${ebb_sanitizers})
target_link_libraries(ebb_base
  PUBLIC nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE CURL::libcurl OpenSSL::Crypto OpenSSL::SSL PkgConfig::PCRE2 PkgConfig::UTF8PROC
    spdlog::spdlog yaml-cpp)

target_precompile_headers(ebb_base PRIVATE
  <algorithm> <filesystem> <fstream> <functional> <nlohmann/json.hpp> <ranges> <sstream>)

add_library(ebb STATIC)
add_library(ebb::ebb ALIAS ebb)
target_link_libraries(ebb PUBLIC ebb_base LibTorch PRIVATE CLI11::CLI11)
target_precompile_headers(ebb PRIVATE <ATen/ATen.h> <filesystem> <nlohmann/json.hpp>)

set(ebb_folders core parallel kernels data model optim memory rollout roles plan rewards
  episodes algorithms trainer)
foreach(folder IN LISTS ebb_folders)
  add_subdirectory(${folder})
endforeach()
add_subdirectory(python)
add_executable(ebb::cli ALIAS ebb_cli)

if(EBB_TESTS)
  enable_testing()
  if(EBB_SANITIZE)
    set_property(DIRECTORY APPEND PROPERTY
      TEST_INCLUDE_FILES ${PROJECT_SOURCE_DIR}/cmake/SanitizerOptions.cmake)
  endif()
endif()
if(EBB_TESTS OR EBB_MANAGER_CONTRACT)
  find_package(GTest REQUIRED)
  add_subdirectory(tests)
  add_library(ebb::manager_contract ALIAS ebb_manager_contract)
endif()
if(EBB_TESTS)
  foreach(example custom_algorithm custom_backend custom_family custom_reward)
    add_subdirectory(examples/${example})
  endforeach()
  # Like the tests, the examples are not worth optimising here.
  foreach(target custom_backend_tests ebb_custom_algorithm ebb_custom_family per_layer_backend)
    target_compile_options(${target} PRIVATE -O0)
    target_link_libraries(${target} PRIVATE GTest::gmock)
    target_precompile_headers(${target} REUSE_FROM ebb_manager_contract)
  endforeach()
endif()
if(EBB_TESTS AND EBB_CUDA)
  add_executable(ebb_kernel_benchmark benchmarks/kernels.cpp)
  add_executable(ebb_hopper_benchmark benchmarks/hopper_kernels.cpp)
  add_executable(ebb_delta_net_benchmark benchmarks/delta_net_kernels.cpp)
  foreach(target ebb_kernel_benchmark ebb_hopper_benchmark ebb_delta_net_benchmark)
    target_link_libraries(${target} PRIVATE ebb_base ebb_kernels CUDA::cudart)
  endforeach()
endif()

if(EBB_WHEEL)
  add_subdirectory(cmake/wheel)
elseif(EBB_INSTALL)
  include(cmake/Install.cmake)
endif()
