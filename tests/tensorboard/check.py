"""Reads spool's logs with TensorBoard's own reader, which also tests their checksums: check.py PARTNER"""

import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_equal
from PIL import Image
from tensorboard.backend.event_processing import plugin_event_multiplexer
from tensorboard.plugins.graph.keras_util import keras_model_to_graph_def
from tensorboard.util.tensor_util import make_ndarray

with tempfile.TemporaryDirectory() as folder:
    subprocess.run([sys.argv[1], folder], check=True)
    expected = dict(np.load(Path(folder, "expected.npz")))
    logs = plugin_event_multiplexer.EventMultiplexer().AddRunsFromDirectory(folder).Reload()


def tags(plugin: str) -> dict[str, set[str]]:
    return {run: set(found) for run, found in logs.PluginRunToTagToContent(plugin).items()}


def series(run: str, tag: str, steps: list[int]) -> list[np.ndarray]:
    events = logs.Tensors(run, tag)
    assert_equal([event.step for event in events], steps, tag)
    return [make_ndarray(event.tensor_proto) for event in events]


def pixels(summary: np.ndarray) -> np.ndarray:
    width, height, png = summary
    image = Image.open(io.BytesIO(png))
    assert_equal(image.size, (int(width), int(height)))
    return np.array(image)


def check_scalars() -> None:
    figures = ["loss", "mae", "steps_per_second"]
    assert_equal(tags("scalars"), {
        "train": {"epoch_learning_rate"} | {f"{when}_{name}" for when in ["epoch", "batch"] for name in figures},
        "validation": {"epoch_loss", "epoch_mae", "evaluation_loss_vs_iterations", "evaluation_mae_vs_iterations"},
        "own": {"größe"},
    })
    for name in ["loss", "mae"]:
        training, validation = expected[name].astype("f4"), expected[f"val_{name}"].astype("f4")
        assert_equal(np.array(series("train", f"epoch_{name}", [0, 1, 2])), training)
        assert_equal(np.array(series("train", f"batch_{name}", [2, 4, 6, 8, 10, 12])[1::2]), training)
        assert_equal(np.array(series("validation", f"epoch_{name}", [0, 1, 2])), validation)
        assert_equal(np.array(series("validation", f"evaluation_{name}_vs_iterations", [4, 8, 12])), validation)
    assert_allclose(series("train", "epoch_learning_rate", [0, 1, 2]), 0.01)
    assert min(series("train", "epoch_steps_per_second", [0, 1, 2])) > 0
    assert_equal(series("own", "größe", [2**40]), [-1.5])


def check_weights() -> None:
    pictures = {
        "conv/kernel": np.block([[expected["conv/kernel"][:, :, i, f] for f in range(4)] for i in range(2)]),
        "conv/bias": expected["conv/bias"][:, None],
        "dense/kernel": expected["dense/kernel"].T,
        "dense/bias": expected["dense/bias"][:, None],
    }
    assert_equal(tags("histograms"), {"train": {f"{path}/histogram" for path in pictures}, "own": {"equal"}})
    assert_equal(tags("images"), {"train": {f"{path}/image" for path in pictures}, "own": {"dots"}})
    for path, values in pictures.items():
        counts, edges = np.histogram(values.astype("f8"), 30)
        buckets = series("train", f"{path}/histogram", [0, 2])[-1]
        assert_allclose(buckets, np.stack([edges[:-1], edges[1:], counts], 1), atol=1e-7)
        picture = pixels(series("train", f"{path}/image", [0, 2])[-1])
        assert_allclose(picture, 255 * (values - values.min()) / np.ptp(values), atol=0.501)
    assert_equal(series("own", "equal", [0])[0], [[2, 2, 2]])
    assert_equal(pixels(series("own", "dots", [7])[0]), [[[1, 2, 3], [4, 5, 6]]])


def check_graph() -> None:
    assert_equal(tags("graph_keras_model"), {"train": {"keras"}})
    graph = keras_model_to_graph_def(json.loads(series("train", "keras", [0])[0].item()))
    inputs = {node.name.split("/")[-1]: [name.split("/")[-1] for name in node.input] for node in graph.node}
    assert_equal(inputs, {"pixels": [], "conv": ["pixels"], "flat": ["conv"], "dense": ["flat"]})


check_scalars()
check_weights()
check_graph()
print("TensorBoard reads spool's scalars, histograms, images and graph.")
