target_sources(ebb_base PRIVATE
  chat_template.cpp conventions.cpp template_files.cpp
  jinja/access.cpp jinja/arguments.cpp jinja/collection_filters.cpp jinja/evaluator.cpp
  jinja/expression_parser.cpp jinja/filters.cpp jinja/functions.cpp jinja/lexer.cpp
  jinja/loop.cpp jinja/methods.cpp jinja/operators.cpp jinja/parser.cpp jinja/predicates.cpp
  jinja/print.cpp jinja/strings.cpp jinja/value.cpp)
