"""Reading ink on paper at ten times the size: CPU seconds, and the memory that it adds. Linux only.

Tiles like the training images, which need no search, are the yardstick.
"""

import multiprocessing
import resource
import time
from collections.abc import Iterable
from itertools import repeat
from pathlib import Path

import torch
from PIL import Image, ImageDraw, ImageFont

import vael_lib
from vael_lib.devices import provenance
from vael_lib.files import write_json
from vael_lib.logic.programs import load_program

RESULT = Path(__file__).resolve().parent.parent / "results" / "benchmarks" / "ink.json"
SIZES = {"tiles": 1000, "pages": 10, "megapixels": 1.2, "digits in a row": 20}
ROW = """nn(net, [S], D, [0,1,2,3,4,5,6,7,8,9]) :: digit(S, D).
seven :- between(0, {last}, S), digit(S, 7). query(seven)."""


def page(digits: str, height: int) -> Image.Image:
    """Each digit in a square of its own."""
    picture = Image.new("RGB", (len(digits) * height, height), "ivory")
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(height / 2)
    for n, digit in enumerate(digits):
        pen.text(((n + 0.5) * height, height / 2), digit, "navy", font, "mm")
    return picture


def measure(kind: str, size: float) -> dict[str, float]:
    """It runs in a process of its own, since a process's peak of memory never falls."""
    digits, program = "34", None
    pictures: Iterable[object]
    if kind == "tiles":
        tiles = model.generate(evidence=["digit(0, 3)", "digit(1, 4)"], n=1)[0]
        pictures = repeat(tiles, int(size))
    elif kind == "pages":
        pictures = repeat(page(digits, 120), int(size))
    elif kind == "megapixels":
        pictures = [page(digits, round((size * 1e6 / 2) ** 0.5))]
    else:
        digits = "23457" * int(size // 5)
        pictures, program = [page(digits, 60)], programs[size]
    model.predict(page("34", 60))
    start, before = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    reading = model.read(pictures, program)
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "size": size,
        "cpu_seconds": round(seconds, 2),
        "added_megabytes": round((peak - before) / 1024),
        "read_rightly": reading.symbols.count(tuple(digits)) / len(reading),
    }


if __name__ == "__main__":
    torch.set_num_threads(1)
    model = vael_lib.load("mnist-vael-plus", "cpu")
    model.predict(page("34", 60))
    lengths = [factor * SIZES["digits in a row"] for factor in (1, 10)]
    programs = {length: load_program(ROW.format(last=length - 1)) for length in lengths}
    result = {}
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for kind, size in SIZES.items():
            result[kind] = [pool.apply(measure, (kind, factor * size)) for factor in (1, 10)]
            print(kind, result[kind], flush=True)
    write_json(RESULT, result | {"provenance": provenance(torch.device("cpu"))})
