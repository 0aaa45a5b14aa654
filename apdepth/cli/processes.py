"""Sharing a command's inputs among the processes that `accelerate launch` or `torchrun` starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch


@contextmanager
def launched_processes() -> Iterator[tuple[int, int]]:
    """Yield this process's rank and the number of processes, with its own GPU as the current one."""
    if "LOCAL_RANK" not in os.environ:
        yield 0, 1
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.distributed.init_process_group("gloo", timeout=timedelta(days=7))
    try:
        yield torch.distributed.get_rank(), torch.distributed.get_world_size()
        torch.distributed.barrier()  # The launcher stops every process as soon as one exits with an error.
    finally:
        torch.distributed.destroy_process_group()
