target_sources(ebb_base PRIVATE
  assistant_turns.cpp columns.cpp conversion.cpp coverage.cpp examples.cpp exchange.cpp
  json_values.cpp length_limit.cpp messages.cpp optional_columns.cpp reasoning.cpp rendering.cpp
  row.cpp sequences.cpp template_forms.cpp)
target_sources(ebb_base PRIVATE findings.cpp record_batches.cpp)
