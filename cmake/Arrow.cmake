# Defines the target ArrowParquet. EBB_PARQUET is on where Arrow C++ is found: in the pyarrow wheel
# of EBB_PYTHON, which has no CMake package, or else as a package of the system or of conda.

if(DEFINED EBB_PARQUET AND NOT EBB_PARQUET)
  return()
endif()

ebb_find_wheel(pyarrow_wheel pyarrow)
find_path(EBB_PYARROW include/parquet/arrow/reader.h PATHS ${pyarrow_wheel} NO_DEFAULT_PATH
  DOC "The folder of a pyarrow wheel")

# The wheel's libraries have no names without a version.
file(GLOB arrow_libraries ${EBB_PYARROW}/libparquet.so.???? ${EBB_PYARROW}/libarrow.so.????)
set(arrow_headers "")
if(arrow_libraries)
  set(arrow_headers ${EBB_PYARROW}/include)
  ebb_read_version(ebb_arrow_version ${arrow_headers}/arrow/util/config.h ARROW_VERSION_STRING)
else()
  find_package(Parquet CONFIG QUIET)
  if(TARGET Parquet::parquet_shared)
    set(arrow_libraries Parquet::parquet_shared Arrow::arrow_shared)
    string(REGEX MATCH "[0-9]+\\.[0-9]+" ebb_arrow_version "${Parquet_VERSION}")
  endif()
endif()

if(arrow_libraries)
  option(EBB_PARQUET "Read Parquet, Arrow, gzip and zstd files, through Arrow C++" ON)
else()
  option(EBB_PARQUET "Read Parquet, Arrow, gzip and zstd files, through Arrow C++" OFF)
endif()

if(EBB_PARQUET AND NOT arrow_libraries)
  list(APPEND ebb_problems "Arrow C++ was not found. Set EBB_PYARROW to the folder of a pyarrow \
wheel, or add the prefix of Arrow and Parquet to CMAKE_PREFIX_PATH.")
elseif(EBB_PARQUET AND NOT TARGET ArrowParquet)
  add_library(ArrowParquet INTERFACE IMPORTED)
  target_include_directories(ArrowParquet INTERFACE ${arrow_headers})
  target_link_libraries(ArrowParquet INTERFACE ${arrow_libraries})
endif()
