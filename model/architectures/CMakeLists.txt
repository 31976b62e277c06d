target_sources(ebb_base PRIVATE
  bert.cpp config_readers.cpp gemma3.cpp glm4_moe.cpp gpt2.cpp llama.cpp mistral.cpp olmo3.cpp
  phi3.cpp qwen.cpp qwen3_5.cpp registry.cpp smollm3.cpp
  gpt_oss.cpp
  gemma4.cpp)
