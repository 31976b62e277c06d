target_sources(ebb_base PRIVATE
  assistant_turns.cpp columns.cpp conversion.cpp coverage.cpp example_file.cpp example_set.cpp
  examples.cpp exchange.cpp findings.cpp json_values.cpp label_column.cpp length_limit.cpp
  messages.cpp optional_columns.cpp reasoning.cpp record_batches.cpp rendering.cpp row.cpp
  sequences.cpp template_forms.cpp)
