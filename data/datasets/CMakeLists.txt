target_sources(ebb_base PRIVATE
  assistant_turns.cpp columns.cpp examples.cpp exchange.cpp
  json_values.cpp length_limit.cpp messages.cpp optional_columns.cpp
  row.cpp sequences.cpp)
target_sources(ebb_base PRIVATE findings.cpp record_batches.cpp)
