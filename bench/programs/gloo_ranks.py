"""Usage: torchrun gloo_ranks.py RANK. Trains on gloo until that rank stays away, if there is one."""

import sys
import time

import torch  # type: ignore[import-not-found]
from torch import distributed, nn


def read_shard() -> None:
    while True:
        time.sleep(1)


def train(absent: int) -> None:
    rank = distributed.get_rank()
    model = nn.parallel.DistributedDataParallel(nn.Linear(256, 256))
    for step in range(sys.maxsize):
        loss = model(torch.ones(64, 256)).sum()
        loss.backward()
        if step == 5 and rank == 0:
            print("ready", flush=True)
        if step == 5 and rank == absent:
            read_shard()
        distributed.all_reduce(loss.detach())


distributed.init_process_group("gloo")
train(int(sys.argv[1]))
