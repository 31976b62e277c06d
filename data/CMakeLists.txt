target_sources(ebb_base PRIVATE
  batching.cpp model_file.cpp order.cpp stop_strings.cpp text_encoder.cpp)
target_sources(ebb PRIVATE packing.cpp)

add_subdirectory(chat)
add_subdirectory(datasets)
add_subdirectory(records)
add_subdirectory(tokenizer)
