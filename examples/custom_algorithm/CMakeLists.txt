# Builds as a part of Ebb, or alone against an installed Ebb.
cmake_minimum_required(VERSION 3.22)

if(NOT TARGET ebb::ebb)
  project(custom_algorithm LANGUAGES CXX)
  find_package(ebb 0.1 REQUIRED)
endif()

add_executable(ebb_custom_algorithm distillation.cpp)
target_link_libraries(ebb_custom_algorithm PRIVATE ebb::ebb)
