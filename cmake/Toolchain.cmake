# Compilers and their flags. EBB_CUDA is on where nvcc is found.

# Code runs on later cards of the same major number: 8.0 on Ada, 10.0 on the B300. The driver
# compiles the PTX of 9.0 for any other.
set(gpu_generations "80-real;90;100-real;120-real")

# A project that embeds Ebb makes these choices itself.
if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
  set(CMAKE_CUDA_ARCHITECTURES "${gpu_generations}" CACHE STRING "GPU generations to build for")
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
elseif(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES "${gpu_generations}")
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)

if(DEFINED EBB_CUDA)
  set(ebb_cuda_was_chosen ON)
endif()
find_program(EBB_NVCC nvcc HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES bin)
if(EBB_NVCC)
  option(EBB_CUDA "Build the GPU code" ON)
else()
  option(EBB_CUDA "Build the GPU code" OFF)
endif()

if(EBB_CUDA)
  if(EBB_NVCC AND NOT CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_COMPILER ${EBB_NVCC})
  endif()
  set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
  set(CMAKE_CUDA_STANDARD 17)
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
  set(ebb_cuda_major ${CUDAToolkit_VERSION_MAJOR})
endif()
message(STATUS "Ebb: GPU code is ${EBB_CUDA}")

add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>"
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Xcompiler=-Wall>")
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 reports overlaps inside std::string that are not there (its bug 105329).
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-restrict>)
endif()
if(EBB_WERROR)
  add_compile_options(
    $<$<COMPILE_LANGUAGE:CXX>:-Werror> $<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>)
endif()
if(EBB_SANITIZE)
  # -O0 compiles fastest, and the arithmetic is LibTorch's anyway. The vptr check needs type
  # information that LibTorch does not export for all its classes.
  set(ebb_sanitizers -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${ebb_sanitizers};-O0;-g1>")
  add_link_options(${ebb_sanitizers})
endif()

find_program(EBB_CCACHE ccache)
if(EBB_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Without this sloppiness ccache skips every file that uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER
    env CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime ${EBB_CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${EBB_CCACHE})
endif()
