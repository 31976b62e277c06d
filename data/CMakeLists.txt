target_sources(ebb_base PRIVATE batching.cpp)
target_sources(ebb PRIVATE packing.cpp)

add_subdirectory(chat)
add_subdirectory(tokenizer)
