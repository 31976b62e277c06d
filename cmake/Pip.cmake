# What differs when pip compiles Ebb. It comes between Toolchain.cmake and Dependencies.cmake.

# pip has installed torch and pyarrow for this Python.
set(EBB_PYTHON ${Python_EXECUTABLE} CACHE FILEPATH "")

# pip hides the message that the GPU code is off, and the job would then train on the CPU.
find_program(EBB_NVIDIA_SMI nvidia-smi)
if(EBB_NVIDIA_SMI AND NOT EBB_CUDA AND NOT ebb_cuda_was_chosen)
  message(FATAL_ERROR "This machine has NVIDIA's driver, but nvcc was not found. Install the toolkit "
    "of CUDA 13 and set CUDA_HOME, or set CMAKE_ARGS=-DEBB_CUDA=OFF to build for the CPU alone.")
endif()

# Ninja would start more compilers than there are cores, and each takes up to 2 GiB.
cmake_host_system_information(RESULT mebibytes QUERY TOTAL_PHYSICAL_MEMORY)
math(EXPR fitting "(${mebibytes} + 1024) / 2048")
set_property(GLOBAL APPEND PROPERTY JOB_POOLS compilers=${fitting})
set(CMAKE_JOB_POOL_COMPILE compilers)
