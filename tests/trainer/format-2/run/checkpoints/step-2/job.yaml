# The job with every setting resolved. $${ is a literal ${.
output_dir: "/tmp/format-2/run"
seed: 0
device: "cpu"
algorithm:
  name: "ppo"
  kl_coef: 0.05
  kl_in: "reward"
  kl_estimator: "k1"
  kl_target: 0.1
  kl_horizon: 8.0
  kl_input_clamp: null
  kl_output_clamp: null
  advantage: "gae"
  gamma: 1.0
  lam: 0.95
  group_epsilon: 1.0e-06
  whiten_advantages: true
  ratio: "token"
  clip: 0.2
  clip_high: null
  dual_clip: null
  value_clip: 0.2
  entropy_coef: 0.0
  aggregation: "token_mean"
  critic_warmup_steps: 0
  filter_groups: false
  max_rounds: 10
  overlong_buffer: null
  overlong_penalty: 1.0
  beta: 0.1
models:
  policy:
    path: "/tmp/format-2/model"
    revision: null
    init: "random"
    generated_tokenizer: true
    tokenizer_pipeline: "auto"
    free_memory: null
    offload_weights: null
    offload_main_weights: null
    offload_optimizer_states: null
    free_grad_buffers: null
    optimizer:
      lr: 0.01
      schedule: "constant"
      warmup_steps: 0
      min_lr: 0.0
      beta1: 0.9
      beta2: 0.999
      eps: 1.0e-08
      weight_decay: 0.0
      max_grad_norm: 1.0
      moments: "int8"
    lora:
      rank: 0
      alpha: null
      targets: null
      merge: true
    balance_coef: 0.0
  reference:
    path: null
    revision: null
    init: "pretrained"
    generated_tokenizer: false
    tokenizer_pipeline: "auto"
    free_memory: null
    offload_weights: null
  critic:
    path: null
    revision: null
    init: "pretrained"
    generated_tokenizer: false
    tokenizer_pipeline: "auto"
    free_memory: null
    offload_weights: null
    offload_main_weights: null
    offload_optimizer_states: null
    free_grad_buffers: null
    optimizer:
      lr: 1.0e-05
      schedule: "constant"
      warmup_steps: 0
      min_lr: 0.0
      beta1: 0.9
      beta2: 0.999
      eps: 1.0e-08
      weight_decay: 0.0
      max_grad_norm: 1.0
      moments: "bf16"
    lora:
      rank: 0
      alpha: null
      targets: null
      merge: true
    balance_coef: 0.0
rewards:
  - name: "0"
    weight: 1.0
    on_error: null
    rule: "pattern"
    url: null
    command: null
    pattern: "[a-z]"
    special_tokens: "auto"
data:
  train: "/tmp/format-2/prompts.jsonl"
  validation: null
  prompt_key: null
  label_key: null
  completion_key: null
  chosen_key: null
  rejected_key: null
  system_key: null
  history_key: null
  context_key: null
  reasoning_key: null
  ignore_columns: null
  prompt_template: null
  as_chat: false
  system_prompt: null
  template_variables: {}
  chat_template: null
  keep_reasoning: "last"
  max_tokens: null
  max_prompt_tokens: null
  overlong: "refuse"
  bad_labels: "refuse"
  cache: true
  shuffle: true
  random_prompt_tokens: null
rollout:
  prompts_per_step: 4
  samples_per_prompt: 1
  max_new_tokens: 4
  temperature: 1.0
  top_k: 0
  top_p: 1.0
  ignore_eos: false
  stop: null
  stop_token_ids: null
  random_min_new_tokens: null
  max_rows: null
  cache_tokens: null
train:
  steps: 2
  examples_per_step: 32
  epochs: 1
  minibatch_samples: null
  microbatch_tokens: null
  recompute: "auto"
  precision: "bf16"
  accumulate_allreduce_grads_in_fp32: true
  loss_scale:
    initial: 65536.0
    min: 1.0
    hysteresis: 2
    window: 1000
  max_skipped_updates: 10
  logged_samples: 32
  export: true
  export_shard_size: null
  peak_tflops: null
  profile_step: null
  timeline: false
  tensorboard: false
validation:
  every: 0
  max_examples: null
  samples_per_prompt: 1
  temperature: null
  top_k: 0
  top_p: 1.0
  pass_threshold: 1.0
memory:
  backend: "auto"
  offload: "auto"
  device_budget: null
  host_budget: null
  overlap: true
  stream_layers: "auto"
  disk_path: null
  disk_budget: null
  bucket_size_mb: 256.0
parallel:
  data: null
  tensor: 1
  pipeline: 1
  expert: 1
  sharding: "optimizer"
  wrap:
    policy: "class"
    class: null
    lora: false
    min_parameters: 100000000
  timeout_seconds: 1800
checkpoint:
  every: 0
  minutes: 30.0
  final: true
  keep: 2
