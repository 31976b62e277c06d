target_sources(ebb_base PRIVATE
  cache.cpp file_lock.cpp http.cpp hub.cpp progress.cpp remote_model.cpp settings.cpp)
