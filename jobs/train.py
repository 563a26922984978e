"""Train on Ray Train: ray job submit -- python jobs/train.py --data PATH --out RUN [key=value ...]"""

from tagc_dist.cli import train_job

if __name__ == "__main__":
    train_job()
