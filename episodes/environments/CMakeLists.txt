target_sources(ebb_base PRIVATE
  agent_program.cpp environment_program.cpp http_connection.cpp job_environment.cpp line_pipe.cpp
  mcp_program.cpp mcp_protocol.cpp mcp_server.cpp
  openenv.cpp openenv_session.cpp web_socket.cpp
  program_session.cpp program_supervisor.cpp python_environment.cpp python_host.cpp python_tools.cpp
  server_access.cpp shared_program.cpp source.cpp tool_runner.cpp verl_config.cpp)
