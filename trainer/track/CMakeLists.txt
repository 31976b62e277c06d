target_sources(ebb_base PRIVATE
  follower.cpp metrics_reader.cpp mlflow_client.cpp mlflow_names.cpp mlflow_tracker.cpp
  tracked_run.cpp tracker.cpp trackers.cpp wandb_tracker.cpp wandb_worker.cpp)
