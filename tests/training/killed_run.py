"""The trainer, killed with SIGKILL on the given call of a function: `killed_run.py MODULE:NAME CALL FLAGS...`."""

import os
import signal
import sys
from importlib import import_module
from itertools import count

from training import train_sdwt

module_name, name = sys.argv[1].split(":")
module, calls = import_module(module_name), count(1)
original = getattr(module, name)


def fatal(*arguments, **options):
    if next(calls) == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)
    return original(*arguments, **options)


setattr(module, name, fatal)
train_sdwt.main(sys.argv[3:])
