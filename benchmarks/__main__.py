"""python -m benchmarks [WORKLOAD ...]: generates the data, runs each contender in its own process, compares their
answers, and prints ratios and peak memory as Markdown."""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile

from benchmarks.workloads import WORKLOADS

_AGREEMENT = 1e-6
# The first two pin OpenBLAS to an older processor. The last would make a checkout compile itself on every start.
_UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")


def run(contenders):
    environment = {name: value for name, value in os.environ.items() if name not in _UNSET}
    with tempfile.NamedTemporaryFile("r") as output:
        tasks = json.dumps([(each.function, each.arguments, each.options) for each in contenders])
        done = subprocess.run(
            [sys.executable, "-m", "benchmarks.measure", output.name],
            input=tasks,
            env=environment,
            text=True,
            capture_output=True,
        )
        if done.returncode:
            print(done.stderr[-2000:], file=sys.stderr)
            return [None] * len(contenders)
        return json.load(output)


def row(name, contender, result, first):
    """The table's line, and whether the contender ran and agrees."""
    if result is None or first is None:
        return f"| {name} | {contender.label} | failed | | | |", False
    ratio, target, verdict = result["seconds"] / first["seconds"], contender.target, ""
    if target:
        is_met = ratio >= target if target > 0 else ratio <= -target
        verdict = f"{'≥' if target > 0 else '≤'} {abs(target):.2g}: {'met' if is_met else '**missed**'}"
    pairs = zip(result["answer"], first["answer"], strict=False)
    agrees = not contender.compared or all(math.isclose(*pair, rel_tol=_AGREEMENT) for pair in pairs)
    memory = "" if contender.function == "process" or name.startswith("spark") else f"{result['megabytes']:,.0f}"
    verdict += "" if agrees else f" **answers differ: {result['answer']}, {first['answer']}**"
    cells = [
        name if result is first else "",
        contender.label,
        f"{result['seconds']:.3g}",
        memory,
        "" if result is first else f"{ratio:.2f}",
        verdict,
    ]
    return f"| {' | '.join(cells)} |", agrees


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--ours", action="store_true", help="leave out the peers")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no workload {unknown.pop()}")
    print("| Workload | Contender | Seconds | Peak MB | Ratio | Target |\n|---|---|--:|--:|--:|---|")
    is_sound = True
    for name in arguments.workloads or WORKLOADS:
        for everyone in WORKLOADS[name]():
            contenders = [
                each for each in everyone if not arguments.ours or each is everyone[0] or each.function == "streamreg"
            ]
            # On Spark they share one process, and so one running cluster.
            results = run(contenders) if name.startswith("spark") else [run([each])[0] for each in contenders]
            for contender, result in zip(contenders, results, strict=True):
                line, agrees = row(name, contender, result, results[0])
                print(line, flush=True)
                is_sound &= agrees
    return 0 if is_sound else 1


sys.exit(main())
