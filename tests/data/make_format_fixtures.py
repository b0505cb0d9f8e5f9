"""Makes tests/data/fixtures/formats.npz with NumPy, Pillow and tifffile.

It holds the bytes of each BMP, TIFF and WebP file under the file's name. What a file should read as is under
"NAME:rgba" if Pillow reads it, under "NAME:deep" as 16-bit RGBA, and under "NAME:mask" as class numbers.
"""

import io
import struct
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageOps

random = np.random.default_rng(0)
rgba = Image.fromarray(random.integers(1, 256, size=(4, 5, 4), dtype="u1")).resize((19, 17))
rgb = rgba.convert("RGB")
grey = rgb.convert("L")
classes = random.integers(4, size=(3, 5), dtype="u1")
indexed = Image.fromarray(classes)
indexed.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0, 224, 224, 192])
XMP = b'<rdf:Description tiff:Orientation="3"/>'


def saved(image: Image.Image, kind: str, **options: object) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def turned(code: int) -> Image.Exif:
    exif = Image.Exif()
    exif[0x0112] = code
    return exif


def tiff(*pages: np.ndarray, byteorder: str = "<", bigtiff: bool = False, **options: object) -> bytes:
    """Pages after the first are marked as thumbnails."""
    file = io.BytesIO()
    with tifffile.TiffWriter(file, byteorder=byteorder, bigtiff=bigtiff) as writer:
        for number, page in enumerate(pages):
            writer.write(page, metadata=None, subfiletype=min(number, 1), **options)
    return file.getvalue()


def packed_tiff(numbers: np.ndarray, bits: int) -> bytes:
    """Grey of a depth that tifffile alone cannot write: its bytes are saved as pixels, and then declared anew."""
    digits = (numbers[..., None] >> np.arange(bits)[::-1]) & 1
    file = io.BytesIO(tiff(np.packbits(digits.reshape(len(numbers), -1), axis=1)))
    with tifffile.TiffFile(file) as opened:
        opened.pages[0].tags["BitsPerSample"].overwrite(bits)
        opened.pages[0].tags["ImageWidth"].overwrite(numbers.shape[1])
    return file.getvalue()


def bmp(bits: int, header: int = 40, masks: tuple[int, ...] = (), height: int = 3, gap: int = 0, rle: int = 0) -> bytes:
    """Random pixels, five to a row."""
    if header == 12:
        info = struct.pack("<IHHHH", header, 5, height, 1, bits)
    else:
        info = struct.pack("<IiiHHI20x", header, 5, height, 1, bits, 3 if masks else rle)
        info = (info + struct.pack(f"<{len(masks)}I", *masks)).ljust(header, b"\0")
    if bits <= 8:
        info += random.bytes((3 if header == 12 else 4) << bits)
    info += bytes(gap)
    pixels = random.bytes(abs(height) * ((5 * bits + 31) // 32 * 4))
    return b"BM" + struct.pack("<I4xI", 14 + len(info) + len(pixels), 14 + len(info)) + info + pixels


BGRA = (0xFF0000, 0xFF00, 0xFF, 0xFF000000)
as_pillow_reads = {
    **{f"{mode}.bmp": saved(rgba.convert(mode), "BMP") for mode in ["1", "L", "RGB", "RGBA"]},
    "palette.bmp": saved(indexed, "BMP"),
    "four_bits.bmp": bmp(4),
    "os2.bmp": bmp(8, header=12),
    "top_down.bmp": bmp(24, height=-3, gap=6),
    "555.bmp": bmp(16),
    "565.bmp": bmp(16, masks=(0xF800, 0x7E0, 0x1F)),
    "alpha_v3.bmp": bmp(32, header=56, masks=BGRA),
    "alpha_v5.bmp": bmp(32, header=124, masks=BGRA),
    **{f"{mode}.tif": saved(rgba.convert(mode), "TIFF", compression="tiff_lzw")
       for mode in ["1", "L", "LA", "RGB", "RGBA", "CMYK", "YCbCr"]},
    "plain.tif": saved(rgb, "TIFF"),
    "palette.tif": saved(indexed, "TIFF", compression="packbits"),
    "fax.tif": saved(rgb.convert("1"), "TIFF", compression="group4"),
    "jpeg.tif": saved(rgb, "TIFF", compression="jpeg"),
    "jpeg_ycbcr.tif": saved(rgb.convert("YCbCr"), "TIFF", compression="jpeg", exif=turned(3)),
    **{f"turned{code}.tif": saved(indexed.convert("RGB"), "TIFF", exif=turned(code)) for code in range(2, 9)},
    "negative.tif": tiff(np.array(grey), photometric="miniswhite", rowsperstrip=5),
    "two_bits.tif": packed_tiff(classes, 2),
    "four_bits.tif": packed_tiff(3 * classes, 4),
    "tiles.tif": tiff(np.array(rgb), tile=(16, 16), compression="zlib", predictor=True, bigtiff=True),
    "planes.tif": tiff(np.stack(rgb.split()), photometric="rgb", planarconfig="separate", rowsperstrip=7),
    "premultiplied.tif": tiff(np.array(rgba.convert("RGBa")), extrasamples=["assocalpha"]),
    "thumbnail.tif": tiff(np.array(grey), np.array(grey)[::2, ::2]),
    "lossy.webp": saved(rgb, "WEBP"),
    "lossy_alpha.webp": saved(rgba, "WEBP"),
    "lossless.webp": saved(rgba, "WEBP", lossless=True),
    "turned.webp": saved(rgb, "WEBP", exif=turned(6)),
    "xmp.webp": saved(rgb, "WEBP", xmp=XMP),
    "animated.webp": saved(rgb, "WEBP", save_all=True, append_images=[ImageOps.invert(rgb)]),
}

deep = random.integers(65536, size=(3, 5, 4), dtype="u2")
opaque = np.full((3, 5), 65535, "u2")
twelve = deep[..., 0] >> 4
sixteen_bits = {
    "deep_grey.tif": (tiff(deep[..., 0], byteorder=">"), np.dstack([deep[..., 0]] * 3 + [opaque])),
    "twelve_bits.tif": (packed_tiff(twelve, 12), np.dstack([twelve / 4095 * 65535] * 3 + [opaque])),
    "deep_rgba.tif": (tiff(deep, photometric="rgb", compression="zlib", predictor=True), deep),
}

masks = {
    "palette.bmp": classes,
    "palette.tif": classes,
    "deep_grey.tif": deep[..., 0],
    "twelve_bits.tif": twelve,
    "1.tif": np.where(rgba.convert("1"), 1, 0),
}

refused = {
    "rle.bmp": bmp(8, rle=1),
    "pages.tif": saved(grey, "TIFF", save_all=True, append_images=[grey]),
    "float.tif": tiff(classes.astype("f4")),
    "signed.tif": tiff(classes.astype("i2")),
    "bands.tif": tiff(np.dstack([classes] * 5), photometric="minisblack", planarconfig="contig"),
    "ink.tif": tiff(np.dstack([0 * classes] * 3 + [85 * classes]), photometric="rgb"),
}

files = as_pillow_reads | {name: content for name, (content, _) in sixteen_bits.items()} | refused
arrays = {name: np.frombuffer(content, "u1") for name, content in files.items()}
for name, content in as_pillow_reads.items():
    arrays[f"{name}:rgba"] = np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGBA"))
arrays |= {f"{name}:deep": samples for name, (_, samples) in sixteen_bits.items()}
arrays |= {f"{name}:mask": numbers[..., None] for name, numbers in masks.items()}
np.savez_compressed(Path(__file__).parent / "fixtures/formats.npz", **arrays)
