# Lays out the Python wheel. Ebb's own build adds this folder when pip compiles it.
# scripts/build-wheel configures it alone, to pack the program of the build folder EBB_BUILD.
cmake_minimum_required(VERSION 3.22)
project(ebb_wheel LANGUAGES NONE)
set(root ${PROJECT_SOURCE_DIR}/../..)

if(PROJECT_IS_TOP_LEVEL)
  load_cache(${EBB_BUILD} READ_WITH_PREFIX "" EBB_LIBTORCH EBB_PYARROW)
  set(program ${EBB_BUILD}/ebb)
else()
  set(program $<TARGET_FILE:ebb_cli>)
endif()

# Neither library keeps its binary interface, so the program must have been compiled against the
# releases that pip will install beside it. Sets NAME_version.
function(ebb_require_pinned name folder)
  file(STRINGS ${root}/pyproject.toml dependencies REGEX "^dependencies = ")
  string(REGEX MATCH "\"${name}==([0-9.]+)\"" pin "${dependencies}")
  cmake_path(GET folder PARENT_PATH site_packages)
  file(GLOB found "${site_packages}/${name}-${CMAKE_MATCH_1}[.+]*dist-info")
  if(folder AND NOT found)
    message(FATAL_ERROR "Ebb's wheel needs ${pin}, but the build uses ${folder}, which is not that.")
  endif()
  set(${name}_version ${CMAKE_MATCH_1} PARENT_SCOPE)
endfunction()
ebb_require_pinned(torch "${EBB_LIBTORCH}")
ebb_require_pinned(pyarrow "${EBB_PYARROW}")

find_program(EBB_PATCHELF patchelf REQUIRED)
configure_file(set_rpath.cmake.in set_rpath.cmake @ONLY)
install(PROGRAMS ${program} DESTINATION ebb/bin)
install(SCRIPT ${PROJECT_BINARY_DIR}/set_rpath.cmake)

configure_file(launcher.sh.in ebb @ONLY)
install(PROGRAMS ${PROJECT_BINARY_DIR}/ebb DESTINATION ${SKBUILD_SCRIPTS_DIR})

include(${root}/cmake/Manual.cmake)
ebb_install_manual(${SKBUILD_DATA_DIR}/share/ebb)
