"""Says what a piece of a file is, and whether anything here can judge it."""

import re
import zlib

from thingwatch.core.file_types import FileType, file_type_of
from thingwatch.files.checks.check import MAX_TEXT_BYTES, Specimen
from thingwatch.files.elf import ELF_MAGIC
from thingwatch.files.routing import is_named_as_evidence

OPAQUE_BYTES = 32 << 10  # less than this hides little
PROBES, PROBE_BYTES = 8, 4096
HEAD_BYTES = 4096
_MEDIA = re.compile(rb"(?s)\x89PNG|\xff\xd8\xff|GIF8|RIFF|OggS|ID3|\xff\xfb|wOF[F2]|%PDF|.{4}ftyp")


def kind_of(specimen: Specimen) -> tuple[str, str | None]:
    """A noun for it, and why it cannot be called clean, if so."""
    content = specimen.content
    if specimen.elf:
        return "an ELF file", None
    if specimen.is_text and content[: len(ELF_MAGIC)] != ELF_MAGIC:
        is_long = len(content) > MAX_TEXT_BYTES and specimen.text
        problem = f"only its first {MAX_TEXT_BYTES >> 20} MiB were read as a script"
        return "a script" if specimen.is_script else "text", problem if is_long else None
    head = bytes(content[:HEAD_BYTES])
    if file_type_of(head) == FileType.EXECUTABLE:
        if head.startswith(ELF_MAGIC):
            return "an ELF file", "an ELF file that is cut short"
        return "a program", "a Windows or macOS program; the detector knows only ELF files"
    if not _MEDIA.match(head) and _is_opaque(content):
        return "data", f"{len(content):,} bytes are encrypted, or compressed in an unknown way"
    return "data", None


def is_traffic(specimen: Specimen) -> bool:
    """Text needs a log's name or its start: a script or a manual may quote a log's fields."""
    head = bytes(specimen.content[:HEAD_BYTES])
    is_like_a_log = head.startswith((b"#sep", b"{")) or is_named_as_evidence(specimen.path)
    return (is_like_a_log or not specimen.is_text) and file_type_of(head).is_traffic


def _is_opaque(content: memoryview) -> bool:
    """Whether blocks from all over it refuse to shrink. A flash dump is mostly padding."""
    if len(content) < OPAQUE_BYTES:
        return False
    probes = max(PROBES, len(content) // (OPAQUE_BYTES * 4))
    step = (len(content) - PROBE_BYTES) // (probes - 1)
    blocks = (content[n * step : n * step + PROBE_BYTES] for n in range(probes))
    return sum(len(zlib.compress(block, 1)) >= PROBE_BYTES for block in blocks) >= PROBES // 2
