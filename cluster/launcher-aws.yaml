# `ray up cluster/launcher-aws.yaml`. Set the images to your own copies, and use S3 URIs as DATA and --out.
#
# First create two instance profiles. Both need access to your bucket. The head's also launches the workers, so it
# needs EC2's rights, iam:PassRole for the workers' role, and ssm:GetParameters to look the machine image up.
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
    node_config:
      InstanceType: m6i.xlarge
      IamInstanceProfile: {Name: classpull-head}
      # Ray's default image is Ubuntu 18.04. This one has Docker, a current driver and the container toolkit.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200}}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      IamInstanceProfile: {Name: classpull-worker}
      ImageId: *image
      BlockDeviceMappings: *disk

setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
