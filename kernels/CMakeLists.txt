target_sources(ebb_base PRIVATE attention_schedule.cpp decode_tiling.cpp)
target_sources(ebb PRIVATE
  adamw.cpp advance_rows.cpp attention.cpp boundaries.cpp compact_state.cpp exact_sum.cpp
  batch_invariant.cpp clamped_swiglu.cpp fp8.cpp fp8_cache.cpp invariant_attention.cpp
  delta_net.cpp delta_net_reference.cpp delta_segments.cpp geglu.cpp projection_norm.cpp sigmoid_routing.cpp
  fused_products.cpp grouped_products.cpp head_norm.cpp head_sampler.cpp head_scores.cpp
  hopper_attention.cpp hopper_products.cpp launch.cpp log_softmax.cpp norm.cpp paged_attention.cpp
  products.cpp random_fill.cpp reference_attention.cpp rotary.cpp routing.cpp sampler.cpp
  split_softmax.cpp swiglu.cpp)

if(EBB_CUDA)
  # These run on no other GPU than Hopper, whose instructions they or their callers need.
  add_library(ebb_hopper_kernels OBJECT
    cuda/hopper/attention_forward.cu cuda/hopper/attention_key_grads.cu
    cuda/hopper/attention_query_grads.cu cuda/hopper/decode_matmul.cu cuda/hopper/head_sampler.cu
    cuda/hopper/head_scores.cu cuda/hopper/matmul.cu cuda/hopper/matmul_swiglu.cu
    cuda/hopper/invariant_attention.cu cuda/hopper/quantize.cu cuda/hopper/tensor_map.cu)
  set_target_properties(ebb_hopper_kernels PROPERTIES CUDA_ARCHITECTURES OFF)
  target_compile_options(ebb_hopper_kernels PRIVATE -gencode=arch=compute_90a,code=sm_90a)
  target_include_directories(ebb_hopper_kernels PRIVATE ${PROJECT_SOURCE_DIR})

  # The kernels take raw pointers and see no LibTorch, which keeps nvcc quick.
  add_library(ebb_kernels STATIC $<TARGET_OBJECTS:ebb_hopper_kernels>
    cuda/adamw.cu cuda/advance_rows.cu cuda/exact_sum.cu cuda/geglu.cu cuda/head_norm.cu
    cuda/join_grads.cu cuda/log_softmax.cu cuda/norm.cu cuda/paged_attention.cu cuda/random_fill.cu cuda/rotary.cu
    cuda/routing.cu cuda/row_norms.cu cuda/sampler.cu cuda/swiglu.cu cuda/clamped_swiglu.cu
    cuda/delta_net/chunk_grads.cu cuda/delta_net/chunk_matrices.cu cuda/delta_net/convolution.cu
    cuda/delta_net/gated_norm.cu cuda/delta_net/scan.cu cuda/delta_net/step.cu)
  target_include_directories(ebb_kernels PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(ebb PRIVATE ebb_kernels)
else()
  target_sources(ebb PRIVATE cuda/absent.cpp)
endif()
