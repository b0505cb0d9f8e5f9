"""Loads folders of JPEGs with spool and with PyTorch's DataLoader, and trains on a folder and on ten times as much.

    python bench/images.py build/strict/bench/bench_images

Needs PyTorch, Pillow and NumPy. The pictures are made here: smooth colour with grain, which compresses like a photo.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

SIZE = 224
CORES = len(os.sched_getaffinity(0))


def make_folder(folder, count, width, height):
    """`count` names for eight different files."""
    random = np.random.default_rng(0)
    for i in range(count):
        path = folder / str(i % 2) / f"{i}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        if i >= 8:
            os.link(folder / str(i % 2) / f"{i % 8}.jpg", path)
            continue
        colour = Image.fromarray(random.integers(0, 256, (24, 32, 3), "u1")).resize((width, height), Image.BICUBIC)
        grainy = np.array(colour) + random.normal(0, 6, (height, width, 1))
        Image.fromarray(grainy.clip(0, 255).astype("u1")).save(path, quality=90)
    return folder


class Folder(torch.utils.data.Dataset):
    """Decodes and resizes with Pillow, as torchvision's ImageFolder does. Batches stay uint8, which favours it."""

    def __init__(self, folder):
        self.paths = sorted(folder.glob("*/*.jpg"))

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, i):
        image = Image.open(self.paths[i]).convert("RGB").resize((SIZE, SIZE), Image.BILINEAR)
        return torch.from_numpy(np.array(image)), int(self.paths[i].parent.name)


def torch_rate(folder, workers):
    images = Folder(folder)
    loader = torch.utils.data.DataLoader(images, batch_size=32, shuffle=True, num_workers=workers)
    start = time.perf_counter()
    for _ in loader:
        pass
    return len(images) / (time.perf_counter() - start)


def spool(task, folder, size=SIZE):
    """Images a second, and peak megabytes."""
    return [int(word) for word in subprocess.check_output([sys.argv[1], task, folder, str(size)]).split()]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(f"| JPEG, loaded at {SIZE} by {SIZE} | spool, images a second | DataLoader | Ratio |\n|---|--:|--:|--:|")
        for count, width, height in [(1920, 500, 375), (256, 2000, 1500)]:
            folder = make_folder(Path(scratch, f"load{width}"), count, width, height)
            ours = max(spool("load", folder)[0] for _ in range(2))
            theirs = max(torch_rate(folder, workers) for workers in (CORES, 2 * CORES))
            print(f"| {width} by {height} | {ours} | {theirs:.0f} | {ours / theirs:.1f} |", flush=True)

        print("\n| Images in the folder | Peak memory in training, MB |\n|--:|--:|")
        for count in (640, 6400):
            folder = make_folder(Path(scratch, f"train{count}"), count, 320, 240)
            print(f"| {count} | {spool('train', folder, 128)[1]} |")
