"""Render a figure so that it shrinks to fit the viewport only while its smallest text is legible."""

import math
from html import escape
from pathlib import Path
from typing import BinaryIO

from PIL import Image

PIXELS_PER_INCH = 100  # the display resolution where the viewport is wide enough
POINTS_PER_INCH = 72
MIN_FONT_PIXELS = 9
DEFAULT_FONT_POINTS = 8  # for a PNG without the `min_font_size` that `save_figure` writes


def _format_size_attributes(png: Path | BinaryIO) -> str:
    try:
        with Image.open(png) as image:
            inches = image.width / (image.info.get("dpi", [0])[0] or PIXELS_PER_INCH)
            font_points = float(image.info.get("min_font_size", DEFAULT_FONT_POINTS))
            width, aspect_ratio = round(inches * PIXELS_PER_INCH), image.width / image.height
    except OSError:  # not a raster image
        return ""
    min_width = math.ceil(inches * POINTS_PER_INCH * MIN_FONT_PIXELS / font_points)
    return f' width="{width}" height="{round(width / aspect_ratio)}" style="min-width: {min_width}px"'


def render_figure(url: str, png: Path | BinaryIO, alt_text: str) -> str:
    return (
        f'<span class="wide picture"><a class="enlarge" href="{url}" title="Enlarge">'
        f'<img src="{url}" alt="{escape(alt_text)}"{_format_size_attributes(png)}></a></span>'
    )
