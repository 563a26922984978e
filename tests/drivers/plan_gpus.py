"""Plan on a node of logical GPUs, of which GPU 0 and one CPU are reserved, and write the plans to a JSON file."""

import json
import os
import sys
from pathlib import Path

import ray
from s3_server import until

from tagc_dist.config import load_settings
from tagc_dist.launch import ray_nodes
from tagc_dist.launch.placement import plan_workers

FREE_BYTES_BY_GPU = {"0": 100, "1": 8000, "2": 6000, "3": 7000}

ray.init()
ray.get(ray.util.placement_group([{"CPU": 1, "GPU": 1}]).ready())
until(lambda: ray.available_resources()["GPU"] == 3)
ray_nodes.measure_gpu_memory = lambda: FREE_BYTES_BY_GPU[os.environ["CUDA_VISIBLE_DEVICES"]]
nodes = ray_nodes.nodes_for(load_settings())
plans = {"default": plan_workers(None, "auto", nodes), "one_worker": plan_workers((1, 1), "auto", nodes)}
Path(sys.argv[1]).write_text(json.dumps(plans))
