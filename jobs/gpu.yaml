# Two data-parallel GPU workers. The run waits up to 15 minutes for an autoscaler to bring them.
ray:
  num_workers: 2
  use_gpu: true
  wait_seconds: 900
