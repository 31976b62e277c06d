target_sources(ebb_base PRIVATE
  long_rope.cpp naming.cpp files/config_file.cpp files/fingerprint.cpp files/mapped_file.cpp
  files/adapter_config.cpp files/safetensors_header.cpp)
target_sources(ebb PRIVATE
  autograd.cpp cost.cpp decoder.cpp encoder.cpp language_model.cpp model.cpp model_part.cpp
  scalar_model.cpp slice.cpp wave.cpp wrap_policy.cpp
  files/export.cpp files/file_store.cpp files/safetensors.cpp files/stored_head.cpp
  files/block_scales.cpp files/named_tensors.cpp files/weight_names.cpp files/weights.cpp
  layers/attention.cpp layers/block.cpp layers/decoder_block.cpp layers/embedding.cpp
  layers/built_in_blocks.cpp layers/delta_net.cpp
  layers/experts.cpp layers/linear.cpp layers/low_rank.cpp layers/matmul_weight.cpp layers/mlp.cpp
  layers/norm.cpp layers/rotary_table.cpp layers/token_split.cpp
  files/adapter.cpp files/adapter_tensors.cpp files/low_rank_update.cpp hub/located_model.cpp
  files/stacked_experts.cpp layers/expert_linear.cpp
  kept_state.cpp layers/gemma4_block.cpp layers/layer_inputs.cpp)

add_subdirectory(architectures)
add_subdirectory(hub)
