# Installs the manual, with the jobs and examples that it refers to.
function(ebb_install_manual destination)
  cmake_path(GET CMAKE_CURRENT_FUNCTION_LIST_DIR PARENT_PATH root)
  install(DIRECTORY ${root}/configs ${root}/docs ${root}/examples DESTINATION ${destination}
    USE_SOURCE_PERMISSIONS PATTERN __pycache__ EXCLUDE PATTERN runs EXCLUDE PATTERN build EXCLUDE)
  install(FILES ${root}/LICENSE ${root}/README.md DESTINATION ${destination})
endfunction()
