# Defines the target LibTorch. Its own CMake package is not used, because that of a CUDA build
# demands a CUDA toolkit even of programs that will run on the CPU alone.

if(DEFINED ENV{EBB_DEPS})
  set(default_deps $ENV{EBB_DEPS})
else()
  set(default_deps $ENV{HOME}/.cache/ebb)
endif()
find_program(EBB_PYTHON python3 HINTS ${default_deps}/venv/bin
  DOC "A Python whose torch package holds LibTorch, and which runs the comparison tests")

if(EBB_PYTHON AND NOT EBB_LIBTORCH)
  execute_process(
    COMMAND ${EBB_PYTHON} -c
      "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE wheel_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
find_path(EBB_LIBTORCH lib/libtorch_cpu.so HINTS ${wheel_folder} DOC "LibTorch's folder")
if(NOT EBB_LIBTORCH)
  message(FATAL_ERROR "LibTorch was not found. Run scripts/setup, or set EBB_LIBTORCH.")
endif()

add_library(LibTorch INTERFACE IMPORTED GLOBAL)
target_include_directories(LibTorch INTERFACE
  ${EBB_LIBTORCH}/include ${EBB_LIBTORCH}/include/torch/csrc/api/include)
target_compile_definitions(LibTorch INTERFACE USE_C10D_GLOO)
target_link_libraries(LibTorch INTERFACE
  ${EBB_LIBTORCH}/lib/libtorch_cpu.so ${EBB_LIBTORCH}/lib/libc10.so)

if(EBB_CUDA)
  file(GLOB cudart ${EBB_LIBTORCH}/../nvidia/cu*/lib/libcudart.so.*)
  if(NOT EXISTS ${EBB_LIBTORCH}/lib/libtorch_cuda.so)
    message(FATAL_ERROR "${EBB_LIBTORCH} is a LibTorch without CUDA. Set EBB_CUDA=OFF.")
  elseif(cudart AND NOT cudart MATCHES "\\.so\\.${CUDAToolkit_VERSION_MAJOR}")
    message(FATAL_ERROR "nvcc is of CUDA ${CUDAToolkit_VERSION}, but LibTorch uses ${cudart}. "
      "Install the matching toolkit, or set EBB_CUDA=OFF.")
  endif()
  if(EXISTS ${EBB_LIBTORCH}/../nvidia/nccl/include)
    target_include_directories(LibTorch INTERFACE ${EBB_LIBTORCH}/../nvidia/nccl/include)
  endif()
  target_compile_definitions(LibTorch INTERFACE USE_C10D_NCCL)
  target_link_libraries(LibTorch INTERFACE
    ${EBB_LIBTORCH}/lib/libtorch_cuda.so ${EBB_LIBTORCH}/lib/libc10_cuda.so CUDA::cudart)
endif()
