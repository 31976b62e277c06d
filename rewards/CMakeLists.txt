target_sources(ebb_base PRIVATE
  child_process.cpp final_answer.cpp line_program.cpp program_reward.cpp regex.cpp replies.cpp
  rule_reward.cpp server_reward.cpp text_reward.cpp)
target_sources(ebb_base PRIVATE
  decimal.cpp latex_arithmetic.cpp math_answer.cpp rational.cpp response_decoder.cpp
  right_answers.cpp)
