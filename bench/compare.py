"""Times spool beside its peers on the same networks, and prints rates, ratios and peak memory.

Every peer runs once; spool and the fastest of them then run twice more in turn, and each keeps its best
rate. A ratio above 1 means that spool is faster. Run it on an idle machine.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ["KERAS_BACKEND"] = "jax"

import chart
import numpy as np
import peer
from workloads import STANDARD, VARIED, WORKLOADS

PEERS = {
    "train": ["torch", "torch-nhwc", "torch-compile", "keras-jax", "keras-tf"],
    "predict": ["onnxruntime", "torch-nhwc", "torch-compile"],
    "latency": ["onnxruntime"],
}
QUICK_PEERS = {"train": ["torch", "torch-nhwc"], "predict": ["onnxruntime"], "latency": ["onnxruntime"]}
# Keeping freed memory makes PyTorch up to 30% faster, so the peers get that setting. spool needs none.
PEER_SETTINGS = dict(MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_=str(1 << 34), TF_CPP_MIN_LOG_LEVEL="3")


def run(command, settings=()):
    """Returns the last line that a command prints, and its peak memory in MB."""
    with tempfile.NamedTemporaryFile("r") as peak:
        done = subprocess.run(["/usr/bin/time", "-f", "%M", "-o", peak.name, *map(str, command)],
                              capture_output=True, text=True, env=os.environ | dict(settings))
        if done.returncode:
            sys.exit(f"{done.stderr[-2000:]}\n{command} failed")
        return done.stdout.splitlines()[-1], int(peak.read()) // 1024


def time_peer(name, task, workload, environments):
    environment = "torch" if name.startswith("torch") else "tensorflow" if name == "keras-tf" else "keras"
    line, peak = run([environments / environment / "bin/python", peer.__file__, name, task, workload],
                     PEER_SETTINGS)
    return dict(name=name, rate=json.loads(line)["rate"], peak_mb=peak)


def compare(task, name, arguments):
    workload = WORKLOADS[name]
    batch, steps = peer.sizes(workload, task)
    with tempfile.TemporaryDirectory() as folder:
        model = peer.build_keras(workload)
        model.compile("adam", "sparse_categorical_crossentropy")
        model.save(f"{folder}/model.keras")
        for stem, array in zip("xy", peer.make_data(workload, batch * steps)):
            np.save(f"{folder}/{stem}.npy", array)

        def time_spool(task=task):
            seconds, peak = run([arguments.program, folder, task, batch])
            return dict(rate=batch * steps / float(seconds), peak_mb=peak)

        def best(*results):
            return max(results, key=lambda result: result["rate"])

        ours = time_spool()
        peers = [time_peer(each, task, name, arguments.environments)
                 for each in (QUICK_PEERS if arguments.quick else PEERS)[task]]
        theirs = best(*peers)
        for _ in range(0 if arguments.quick else 2):
            ours = best(ours, time_spool())
            theirs = best(theirs, time_peer(theirs["name"], task, name, arguments.environments))
        result = dict(task=task, workload=name, spool=ours, peer=theirs, ratio=ours["rate"] / theirs["rate"])
        row = (f"{task:8}{name:13}{ours['rate']:9.0f}/s {ours['peak_mb']:5} MB   {theirs['name']:14}"
               f"{theirs['rate']:8.0f}/s {theirs['peak_mb']:5} MB {result['ratio']:7.2f}x")
        if task == "train":
            # In turn with fit, since the machine's speed drifts.
            ratios = [time_spool("tape")["rate"] / time_spool()["rate"] for _ in range(3)]
            result |= dict(tape=statistics.median(ratios),
                           torch_mb=min(each["peak_mb"] for each in peers if "torch" in each["name"]))
            row += f"   PyTorch {result['torch_mb']} MB, tape loop at {result['tape']:.2f} of fit"
    print(row, flush=True)
    return result


def main():
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"standard (the default), varied, or {', '.join(WORKLOADS)}")
    parser.add_argument("--task", choices=PEERS, action="append", help="by default, all three")
    parser.add_argument("--quick", action="store_true", help="one round, against the peers that usually win")
    parser.add_argument("--chart", type=Path, help="draw the ratios in this SVG file")
    parser.add_argument("--program", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--environments", type=Path, required=True, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    sets = {"standard": STANDARD, "varied": VARIED}
    names = [name for word in arguments.workloads or ["standard"] for name in sets.get(word, [word])]
    if unknown := set(names) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")

    results = []
    for task in arguments.task or PEERS:
        # At a batch of one, lenet5-b256 is lenet5 again.
        rows = [compare(task, name, arguments) for name in names if (task, name) != ("latency", "lenet5-b256")]
        if rows:
            print(f"{task}: geometric mean {statistics.geometric_mean(row['ratio'] for row in rows):.2f}x\n")
        results += rows
    if arguments.chart:
        arguments.chart.write_text(chart.draw(results))


if __name__ == "__main__":
    main()
