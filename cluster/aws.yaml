# ray up cluster/aws.yaml. Set the region, the images and the two instance profiles first.
# A small head, and spot GPUs that come and go with the jobs. `ray dashboard cluster/aws.yaml` tunnels to the head.
cluster_name: tagc
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  use_internal_ips: true
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: registry.example.com/tagc-dist:0.1.0
  container_name: ray

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it reads the data and runs the driver, but no worker
    node_config:
      InstanceType: r6i.2xlarge
      ImageId: ami-REPLACE  # one with Docker and NVIDIA's container toolkit, such as AWS's Deep Learning Base AMI
      # Its role needs AmazonEC2FullAccess, the bucket, and aws-head-policy.json. Ray's default role for a head lacks
      # iam:PassRole, and so cannot launch workers that have an instance profile.
      IamInstanceProfile: {Name: tagc-head}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    docker:
      worker_run_options: [--gpus=all]  # Ray adds only --runtime=nvidia, which exposes no GPU to this image
    node_config:
      InstanceType: g6.2xlarge
      ImageId: ami-REPLACE
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: tagc-s3}  # its role, also named tagc-s3, needs the bucket of --out
      BlockDeviceMappings: *disk

setup_commands: []
head_setup_commands: []
worker_setup_commands: []
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
