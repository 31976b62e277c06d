target_sources(ebb_base PRIVATE
  base64.cpp child_stderr.cpp crc32c.cpp disk_file.cpp durable_file.cpp files.cpp host_memory.cpp hub_names.cpp
  dataset_name.cpp edit_distance.cpp json.cpp log.cpp progress_bar.cpp secrets.cpp step_progress.cpp
  stop_signal.cpp terminal_text.cpp text.cpp settings/byte_size.cpp settings/job_node.cpp
  settings/peer_names.cpp settings/section.cpp settings/suggestions.cpp settings/variables.cpp)
target_sources(ebb PRIVATE
  backing_store.cpp copy_engine.cpp device.cpp disk_tier.cpp host_store.cpp parameter.cpp
  profiler.cpp region.cpp stream.cpp timeline.cpp)

if(EBB_CUDA)
  target_sources(ebb PRIVATE cuda/runtime.cpp)
else()
  target_sources(ebb PRIVATE cuda/runtime_absent.cpp)
endif()
