# Every key that horovodrun reads.
controller: gloo

params:
  fusion_threshold_mb: 48
  cycle_time_ms: 2.5
  cache_capacity: 4096
  hierarchical_allreduce: true
  hierarchical_allgather: false
  torus_allreduce: true

autotune:
  enabled: true
  log_file: trials.csv
  warmup_samples: 2
  steps_per_sample: 15
  bayes_opt_max_samples: 30
  gaussian_process_noise: 0.25

timeline:
  filename: trace.json
  mark_cycles: true

stall_check:
  enabled: false
  warning_time_seconds: 90
  shutdown_time_seconds: 300

library_options:
  mpi_threads_disable: true
  num_nccl_streams: 3
  thread_affinity: 1
  gloo_timeout_seconds: 75

logging:
  level: DEBUG
  with_timestamp: false
