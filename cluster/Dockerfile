# docker build --file cluster/Dockerfile --tag tagc-dist .
# torch's wheel brings the CUDA libraries, so the one image serves CPU and GPU nodes.
FROM python:3.14-slim

# KubeRay's probes use wget. Ray's VM launcher uses ssh, rsync and ps.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/tagc-dist
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY dgl-wheel dgl-wheel
COPY tagc_dist tagc_dist
# boto3 is for the VM launcher's autoscaler.
RUN pip install --no-cache-dir --constraint constraints.txt . boto3
COPY jobs jobs
COPY configs configs

# Ray's VM launcher mounts the token at $HOME/.ray/auth_token, and assumes /root unless the image sets HOME.
# The token keeps the uid of the VM's SSH user, 1000 on Ubuntu. Docker would create a missing .ray as root.
RUN useradd --create-home --uid 1000 ray && install --directory --owner ray --group ray /home/ray/.ray
USER 1000
ENV HOME=/home/ray
# Without the last, a head would still report that its usage statistics are off.
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=nowhere
