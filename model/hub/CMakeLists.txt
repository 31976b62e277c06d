target_sources(ebb_base PRIVATE
  cache.cpp checksum.cpp dataset_card.cpp dataset_globs.cpp dataset_split.cpp failures.cpp
  file_lock.cpp http.cpp hub.cpp hub_dataset.cpp locate_data.cpp partial_blob.cpp
  progress.cpp remote_model.cpp settings.cpp)

find_package(OpenSSL REQUIRED COMPONENTS Crypto)
target_link_libraries(ebb_base PRIVATE OpenSSL::Crypto)
