"""Times contenders in this fresh process. It reads them from standard input and writes JSON to a file."""

import json
import sys
import time

from benchmarks import contenders

_ENOUGH_SECONDS = 4


def peak_megabytes():
    # Not getrusage, whose peak starts at that of the parent process.
    with open("/proc/self/status") as status:
        return int(status.read().split("VmHWM:")[1].split()[0]) / 1000


def measure(function, arguments, options):
    """The first run warms up, and gives the memory. Then the best of up to seven, or of one if they are slow."""
    times = []
    while len(times) < 2 or (len(times) < 8 and sum(times[1:]) < _ENOUGH_SECONDS and times[-1] < _ENOUGH_SECONDS / 2):
        started = time.perf_counter()
        answer = getattr(contenders, function)(*arguments, **options)
        times.append(time.perf_counter() - started)
        if len(times) == 1:
            megabytes = peak_megabytes()
    return {"seconds": min(times), "megabytes": megabytes, "answer": [float(each) for each in answer]}


if __name__ == "__main__":
    results = [measure(*each) for each in json.load(sys.stdin)]
    with open(sys.argv[1], "w") as output:
        json.dump(results, output)
