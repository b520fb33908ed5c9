"""Kills pairs of concurrent refreshes at random moments, and prints the rows of the model that each pair leaves."""

import json
import os
import random
import signal
import sys
import time
from itertools import cycle

import numpy as np
import pyarrow as pa

import streamreg as sr

path, generator = sys.argv[1], random.Random(0)
table = pa.table({"day": np.arange(4000) // 40, "x": np.sin(np.arange(4000)), "y": np.cos(np.arange(4000) ** 2)})
expected = {rows: sr.fit("y ~ x", table[:rows]).coef["x"] for rows in (3000, 4000)}


def refresh(rows):
    sr.refresh(path, "y ~ x", table[:rows], partition="day", threads=1)


refresh(3000)
sizes = []
for _ in range(100):
    children = []
    for order in ((3000, 4000), (4000, 3000)):
        if not (child := os.fork()):
            try:
                for rows in cycle(order):
                    refresh(rows)
            finally:
                os._exit(1)
        children.append(child)
    for child in children:
        time.sleep(generator.uniform(0, 0.05))
        os.kill(child, signal.SIGKILL)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL, "a refresh failed by itself"
    fit = sr.load(path)
    assert abs(fit.coef["x"] - expected[fit.n]) < 1e-12
    sizes.append(fit.n)
print(json.dumps(sizes))
