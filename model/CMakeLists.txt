target_sources(ebb_base PRIVATE files/config_file.cpp)
target_sources(ebb PRIVATE
  attention.cpp autograd.cpp decoder.cpp encoder.cpp language_model.cpp layers.cpp model.cpp
  scalar_model.cpp
  files/safetensors.cpp files/weight_names.cpp files/weights.cpp)

add_subdirectory(hub)
