"""Makes tests/data/fixtures with NumPy, Pillow and Keras: KERAS_BACKEND=jax python make_fixtures.py"""

import gzip
import json
import subprocess
from pathlib import Path

import keras
import numpy as np
from PIL import Image, ImageOps

folder = Path(__file__).parent / "fixtures"


def numpy_files():
    values = np.arange(24).reshape(2, 3, 4)
    types = ["u1", "i1"] + [order + kind for order in "<>" for kind in "u2 u4 u8 i2 i4 i8 f2 f4 f8".split()]
    names = {name: name.replace("<", "little_").replace(">", "big_") for name in types}
    np.savez_compressed(folder / "types.npz", **{names[name]: values.astype(name) for name in types})
    np.savez(
        folder / "forms.npz",
        fortran=np.asfortranarray(values.astype(">f4")),
        truth=np.array([True, False]),
        scalar=np.float64(2.5),
        empty=np.zeros((0, 3), "f4"),
        half=np.array([-1.5, 65504, 2.0**-24, np.inf, np.nan], "f2"),
        negative=np.array([-(2**31), -1], "i8"),
        huge=np.array([2**31], "i8"),
        complex=np.array([1j]),
        text=np.array(["cat"]),
        objects=np.array([{}], object),
        records=np.zeros(1, [("a", "f4")]),
    )
    np.save(folder / "plain.npy", values.astype("<f4"))
    subprocess.run("cmake -E tar cf repacked.npz --format=zip plain.npy".split(), cwd=folder, check=True)  # streamed
    with open(folder / "version3.npy", "wb") as file:
        np.lib.format.write_array(file, values.astype("<f4"), version=(3, 0))
    idx = bytes([0, 0, 8, 3]) + np.array(values.shape, ">u4").tobytes() + values.astype("u1").tobytes()
    (folder / "plain.idx.gz").write_bytes(gzip.compress(idx, mtime=0))


def image_files():
    """Each file, and in images.npz what Pillow reads from it."""
    y, x = np.mgrid[:16, :24]
    rgb = Image.fromarray(np.stack([10 * x, 15 * y, 250 - 6 * (x + y)], -1).astype("u1"))
    rgba = rgb.copy()
    rgba.putalpha(Image.fromarray((8 * x).astype("u1")))

    def turned(code):
        exif = Image.Exif()
        exif[0x0112] = code
        return {"exif": exif}

    files = {
        "rgb.png": (rgb, {}),
        "rgba.png": (rgba, {}),
        "grey.png": (rgb.convert("L"), {}),
        "grey_alpha.png": (rgba.convert("LA"), {}),
        "one_bit.png": (rgb.convert("1"), {}),
        "palette.png": (rgb.quantize(16), {"transparency": 0}),
        "turned.png": (rgb, turned(6)),
        "baseline.jpg": (rgb, {}),
        "progressive.jpg": (rgb, {"progressive": True}),
        "grey.jpg": (rgb.convert("L"), {}),
        "cmyk.jpg": (rgb.convert("CMYK"), {}),
    } | {f"turned{code}.jpg": (rgb, turned(code) | {"optimize": True}) for code in range(2, 9)}
    expected = {}
    for name, (image, options) in files.items():
        image.save(folder / name, **options)
        expected[name] = np.array(ImageOps.exif_transpose(Image.open(folder / name)).convert("RGBA"))

    deep = (2500 * x + 200 * y).astype("u2")
    Image.fromarray(deep).save(folder / "sixteen_bit.png")
    expected["sixteen_bit.png"] = np.array(Image.fromarray((deep >> 8).astype("u1")).convert("RGBA"))
    np.savez_compressed(folder / "images.npz", **expected)


def image_layers():
    """Each layer's config and its output in training. A range of one value takes the chance out of it."""
    layers = keras.layers
    cases = [
        layers.Resizing(9, 4),
        layers.Resizing(3, 13, interpolation="nearest"),
        layers.Resizing(4, 4, crop_to_aspect_ratio=True),
        layers.Resizing(8, 3, crop_to_aspect_ratio=True),
        layers.Resizing(6, 6, pad_to_aspect_ratio=True, fill_value=2.0),
        layers.Resizing(3, 9, pad_to_aspect_ratio=True),
        layers.CenterCrop(2, 4),
        layers.CenterCrop(6, 5),
        layers.RandomZoom((-0.3, -0.3)),
    ]
    for fill in ["reflect", "wrap", "constant", "nearest"]:
        for interpolation in ["bilinear", "nearest"]:
            options = {"fill_mode": fill, "interpolation": interpolation, "fill_value": 3.0, "seed": 1}
            cases += [
                layers.RandomTranslation((0.33, 0.33), (-0.9, -0.9), **options),
                layers.RandomRotation((0.11, 0.11), **options),
                layers.RandomZoom((0.9, 0.9), (-0.3, -0.3), **options),
            ]
    x = np.random.default_rng(0).normal(size=(2, 5, 7, 2)).astype("f4")
    outputs = {str(i): np.array(layer(x, training=True)) for i, layer in enumerate(cases)}
    configs = [layers.serialize(layer) for layer in cases + [layers.RandomFlip(), layers.RandomCrop(2, 3, seed=4)]]
    text = np.frombuffer(json.dumps(configs).encode(), "u1")
    np.savez_compressed(folder / "image_layers.npz", x=x, configs=text, **outputs)


folder.mkdir(exist_ok=True)
numpy_files()
image_files()
image_layers()
