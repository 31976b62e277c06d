target_sources(ebb_base PRIVATE page_pool.cpp prefix_cache.cpp scheduler.cpp)
target_sources(ebb PRIVATE
  cache_layout.cpp decode_runner.cpp engine.cpp inference_copy.cpp kv_cache.cpp prefill.cpp
  routing_record.cpp)
