target_sources(ebb_base PRIVATE
  chat_choice.cpp chat_endpoint.cpp chat_model.cpp chat_request.cpp chat_session.cpp generation.cpp
  http_server.cpp random_text.cpp response_text.cpp tool_call_format.cpp tool_call_harmony.cpp
  tool_call_json.cpp tool_call_literals.cpp tool_call_tags.cpp tool_calls.cpp turn_format.cpp)
target_sources(ebb PRIVATE
  agent_driver.cpp agent_session.cpp engine_loop.cpp environment_driver.cpp episode.cpp
  episode_groups.cpp episode_rollouts.cpp episode_runner.cpp group_slots.cpp)

# Beast is only headers, so the installed package does not need it.
target_include_directories(ebb_base SYSTEM PRIVATE ${EBB_BOOST_HEADERS})
add_subdirectory(environments)
