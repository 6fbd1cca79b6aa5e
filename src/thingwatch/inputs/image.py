"""Ready-made PNG and JPEG images, measured before they are decoded."""

import struct

import cv2
import numpy as np
from numpy.typing import NDArray

from thingwatch.core.errors import InputError
from thingwatch.inputs.sample import Sample

MAX_PIXELS = 32_000_000
MAX_IMAGE_BYTES = 128 << 20

_PNG_SIZE = struct.Struct(">12x4sII")  # the first chunk's name, width, height
_JPEG_SEGMENT = struct.Struct(">BBH")  # 0xFF, marker, length
_JPEG_FRAME = struct.Struct(">5xHH")  # height, width
_JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_BARE_MARKERS = {0x00, 0x01, *range(0xD0, 0xDA)}  # no length follows these
_MAX_JPEG_SEGMENTS = 4096
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_JPEG_SCAN, _JPEG_END = b"\xff\xda", b"\xff\xd9"


def read_image(sample: Sample) -> NDArray[np.uint8]:
    """Rows × columns × (red, green, blue)."""
    if sample.size > MAX_IMAGE_BYTES:
        raise InputError(f"larger than {MAX_IMAGE_BYTES >> 20} MiB, the limit for an image")
    stored = sample.read(0, sample.size)
    try:
        measure = _png_measures if stored.startswith(b"\x89PNG") else _jpeg_measures
        width, height, end = measure(stored)
        if width * height > MAX_PIXELS:
            raise InputError(
                f"the image has {width:,} × {height:,} pixels; the limit is {MAX_PIXELS:,}"
            )
        flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
        pixels = cv2.imdecode(np.frombuffer(stored, np.uint8), flags)
    except (struct.error, ValueError, cv2.error):
        pixels = None
    if pixels is None:
        raise InputError("the image is damaged")
    if stored[end:].strip(b"\0\r\n"):
        raise InputError("other data follows the end of the image")
    return np.asarray(pixels, np.uint8)


def png_of(pixels: NDArray[np.uint8]) -> bytes:
    """`pixels` has one channel, or red, green and blue."""
    return cv2.imencode(".png", pixels[..., ::-1])[1].tobytes()


def _png_measures(stored: bytes) -> tuple[int, int, int]:
    """The width, the height, and the offset at which the image ends."""
    name, width, height = _PNG_SIZE.unpack_from(stored)
    if name != b"IHDR":
        raise struct.error
    return width, height, stored.index(_PNG_END) + len(_PNG_END)


def _jpeg_measures(stored: bytes) -> tuple[int, int, int]:
    offset = 2
    for _ in range(_MAX_JPEG_SEGMENTS):
        lead, marker, length = _JPEG_SEGMENT.unpack_from(stored, offset)
        # A decoder would step over these differently, and could reach another, larger frame.
        if lead != 0xFF or marker in _JPEG_BARE_MARKERS:
            break
        if marker in _JPEG_FRAME_MARKERS:
            height, width = _JPEG_FRAME.unpack_from(stored, offset)
            end = stored.index(_JPEG_END, stored.index(_JPEG_SCAN, offset))
            return width, height, end + len(_JPEG_END)
        offset += 1 if marker == 0xFF else 2 + length
    raise struct.error
