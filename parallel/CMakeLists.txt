target_sources(ebb_base PRIVATE
  deadline.cpp health_monitor.cpp launcher.cpp nccl_variables.cpp placement.cpp resources.cpp
  sockets.cpp thread_probe.cpp)
target_sources(ebb PRIVATE
  fake_world.cpp group.cpp json_collectives.cpp pipeline.cpp rank_grid.cpp rendezvous.cpp
  roll_call.cpp stop_relay.cpp watchdog.cpp)

if(EBB_CUDA)
  target_sources(ebb PRIVATE nccl.cpp)
else()
  target_sources(ebb PRIVATE nccl_absent.cpp)
endif()
