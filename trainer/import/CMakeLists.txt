target_sources(ebb_base PRIVATE
  common_rules.cpp import_job.cpp job_draft.cpp launch.cpp new_job.cpp open_text.cpp openrlhf.cpp
  peer_settings.cpp shell_expressions.cpp shell_script.cpp shell_syntax.cpp shell_words.cpp
  translation.cpp trl.cpp verl.cpp)
