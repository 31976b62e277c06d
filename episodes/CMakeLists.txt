target_sources(ebb_base PRIVATE response_text.cpp tool_call_format.cpp tool_calls.cpp)
