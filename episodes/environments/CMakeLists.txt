target_sources(ebb_base PRIVATE
  agent_program.cpp environment_program.cpp job_environment.cpp line_pipe.cpp program_session.cpp
  program_supervisor.cpp python_environment.cpp python_host.cpp
  python_tools.cpp shared_program.cpp source.cpp tool_runner.cpp verl_config.cpp)
