target_sources(ebb_base PRIVATE scheduler.cpp)
target_sources(ebb PRIVATE
  decode_runner.cpp engine.cpp inference_copy.cpp kv_cache.cpp prefill.cpp)
