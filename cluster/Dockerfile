# One image for every node, since Python and Ray must match across a cluster. From the repository's root:
#
#   docker build -f cluster/Dockerfile -t classpull:cpu .
#   docker build -f cluster/Dockerfile -t classpull:cuda --build-arg TORCH=cu132 .
#
# torch's CUDA wheels bring their own libraries, so the host needs only NVIDIA's container toolkit and a driver of
# version 580 or later.
FROM python:3.14-slim

ARG TORCH=cpu
ENV RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PIP_NO_CACHE_DIR=1

# KubeRay's probes call wget, and the cluster launcher copies files with rsync.
RUN apt-get update && apt-get install -y --no-install-recommends procps rsync wget && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/classpull
COPY constraints.txt .
RUN pip install --constraint constraints.txt --index-url https://download.pytorch.org/whl/${TORCH} torch
COPY pyproject.toml README.md ./
COPY distributed distributed
RUN pip install --constraint constraints.txt '.[photos,cells]' boto3
COPY jobs jobs

RUN useradd --create-home --uid 1000 ray
USER ray
# The cluster launcher reads HOME from the image, and mounts the token there.
ENV HOME=/home/ray
