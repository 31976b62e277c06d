target_sources(ebb_base PRIVATE batching.cpp prompts.cpp text_encoder.cpp)
target_sources(ebb PRIVATE packing.cpp)

add_subdirectory(chat)
add_subdirectory(tokenizer)
