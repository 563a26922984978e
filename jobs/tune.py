"""Search for settings on Ray Tune: ray job submit -- python jobs/tune.py --data PATH --out DIR [--config FILE]"""

from tagc_dist.cli import tune_job

if __name__ == "__main__":
    tune_job()
