# `ray up cluster/launcher-aws.yaml`. Set the image to your own copy, and use an S3 URI as --out.
cluster_name: classpull
auth_mode: token
max_workers: 4
idle_timeout_minutes: 5

provider: {type: aws, region: us-west-2}
auth: {ssh_user: ubuntu}
docker:
  head_image: classpull:cpu
  worker_image: classpull:cuda
  container_name: classpull

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config: {InstanceType: m6i.xlarge}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config: {InstanceType: g6.2xlarge}

setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
