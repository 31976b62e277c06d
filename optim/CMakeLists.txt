target_sources(ebb_base PRIVATE loss_scaler.cpp schedule.cpp)
target_sources(ebb PRIVATE
  bucket.cpp buffer_layout.cpp distributed_data_parallel.cpp layouts.cpp
  mixed_precision_optimizer.cpp optimizers.cpp sharded_parameters.cpp state_piece.cpp)
