# The rules of `cmake --install` and of `cpack`. LibTorch and Arrow stay where they are.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(header_dir ${CMAKE_INSTALL_INCLUDEDIR}/ebb)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ebb)

file(RELATIVE_PATH own_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(run_path $ORIGIN/${own_libraries} ${EBB_LIBTORCH}/lib)
if(EBB_PARQUET AND EBB_PYARROW)
  list(APPEND run_path ${EBB_PYARROW})
endif()
if(EBB_CUDA)
  # The wheel's runtime serves a machine without the toolkit.
  cmake_path(GET ebb_wheel_cudart PARENT_PATH wheel_cuda_libraries)
  list(APPEND run_path ${CUDAToolkit_LIBRARY_DIR} ${wheel_cuda_libraries})
endif()
# To rewrite the path at install, CMake would pad that of build/ebb with empty entries, and these
# make the loader search the working directory.
set_target_properties(ebb_cli PROPERTIES
  INSTALL_RPATH "${run_path}" INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)

# Installs ebb_NAME as ebb::NAME. Further arguments go to install().
function(ebb_install_target name export)
  set_target_properties(ebb_${name} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS ebb_${name} EXPORT ${export} ${ARGN})
endfunction()

install(TARGETS ebb EXPORT ebb-targets)
ebb_install_target(base ebb-targets INCLUDES DESTINATION ${header_dir})
ebb_install_target(cli ebb-targets)
if(EBB_CUDA)
  ebb_install_target(kernels ebb-targets)
endif()
install(EXPORT ebb-targets NAMESPACE ebb:: DESTINATION ${package_dir})
install(DIRECTORY ${ebb_folders} DESTINATION ${header_dir}
  FILES_MATCHING PATTERN *.h PATTERN page EXCLUDE)
# Released headers that have moved are installed at their former paths.
install(DIRECTORY compat/ DESTINATION ${header_dir} FILES_MATCHING PATTERN *.h)

if(TARGET ebb_manager_contract)
  # Optional, because scripts/run-example builds the program alone.
  ebb_install_target(manager_contract ebb-contract-targets OPTIONAL)
  install(EXPORT ebb-contract-targets NAMESPACE ebb:: DESTINATION ${package_dir})
  install(FILES tests/memory/manager_contract.h DESTINATION ${header_dir}/tests/memory)
  install(DIRECTORY tests/support DESTINATION ${header_dir}/tests
    FILES_MATCHING PATTERN *.h PATTERN __pycache__ EXCLUDE)
endif()

configure_package_config_file(cmake/ebb-config.cmake.in package/ebb-config.cmake
  INSTALL_DESTINATION ${package_dir} PATH_VARS CMAKE_INSTALL_LIBDIR NO_SET_AND_CHECK_MACRO)
write_basic_package_version_file(package/ebb-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION ${package_dir})
install(FILES cmake/Arrow.cmake cmake/Dependencies.cmake cmake/LibTorch.cmake
  DESTINATION ${package_dir})

include(cmake/Manual.cmake)
ebb_install_manual(${CMAKE_INSTALL_DATADIR}/ebb)

if(PROJECT_IS_TOP_LEVEL)
  set(flavour cpu)
  if(EBB_CUDA)
    set(flavour cuda${ebb_cuda_major})
  endif()
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME ebb-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}-${flavour})
  set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
  set(CPACK_SOURCE_GENERATOR "")
  include(CPack)
endif()
