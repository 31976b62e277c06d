target_sources(ebb_base PRIVATE
  child_process.cpp decimal.cpp external_reward.cpp final_answer.cpp http_client.cpp
  judge_prompt.cpp judge_reply.cpp judge_reward.cpp latex_arithmetic.cpp line_program.cpp
  math_answer.cpp program_pool.cpp program_reward.cpp python_reward.cpp python_worker.cpp
  rational.cpp regex.cpp registry.cpp replies.cpp response_decoder.cpp reward.cpp
  right_answers.cpp rule_reward.cpp server_reward.cpp)
target_sources(ebb PRIVATE
  classifier_reward.cpp reward_scorer.cpp sample_scorer.cpp scoring_queue.cpp)
