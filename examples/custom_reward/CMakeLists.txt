# Builds as a part of Ebb, or alone against an installed Ebb.
cmake_minimum_required(VERSION 3.22)

if(NOT TARGET ebb::ebb)
  project(custom_reward LANGUAGES CXX)
  find_package(ebb 0.1 REQUIRED)
endif()

add_executable(ebb_custom_reward variety.cpp)
target_link_libraries(ebb_custom_reward PRIVATE ebb::ebb)
