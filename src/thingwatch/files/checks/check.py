"""How a check is declared, and what it is given."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from thingwatch.core.verdict import Evidence, Status
from thingwatch.files.elf import ElfHeader
from thingwatch.files.routing import is_startup_file
from thingwatch.files.words import WordHit, WordSearch

WEAKNESS = "weakness"
MAX_HITS = 100_000
MAX_TEXT_BYTES = 8 << 20
TEXT_PROBE_BYTES = 4096

_DOCUMENT = re.compile(r"(?i)/(doc|man|info)/|\.(md|rst|txt|html?|pod|pm|json|xml)(\.gz)?$")


@dataclass(frozen=True)
class Specimen:
    """The bytes of one file, or of one piece of it, and the path that the file has."""

    path: str
    content: memoryview
    search: WordSearch

    @cached_property
    def elf(self) -> ElfHeader | None:
        return ElfHeader.of(self.content)

    @cached_property
    def is_script(self) -> bool:
        return bytes(self.content[:2]) == b"#!"

    @cached_property
    def is_text(self) -> bool:
        head = bytes(self.content[:TEXT_PROBE_BYTES])
        return self.is_script or not (b"\0" in head or b"\xff\xff" in head)  # as in erased flash

    @property
    def is_code_or_data(self) -> bool:
        """A word list or a manual may hold any word, and means nothing by it."""
        return self.is_script or not self.is_text

    @cached_property
    def runs_at_startup(self) -> bool:
        return is_startup_file(self.path)

    @cached_property
    def text(self) -> str:
        """Empty unless it is text that a shell might run."""
        is_document = _DOCUMENT.search(self.path) and not (self.is_script or self.runs_at_startup)
        if is_document or not self.is_text:
            return ""
        return str(self.content[:MAX_TEXT_BYTES], "utf-8-sig", "replace")

    @cached_property
    def hits(self) -> dict[bytes, list[WordHit]]:
        """Where the checks' words are. So many of one word cannot crowd out another."""
        hits: dict[bytes, list[WordHit]] = defaultdict(list)
        for hit in self.search.find(self.content):
            if len(hits[hit.word]) < MAX_HITS:
                hits[hit.word].append(hit)
        return dict(hits)

    def hits_of(self, words: tuple[bytes, ...]) -> list[WordHit]:
        return [hit for word, hits in self.hits.items() if word in words for hit in hits]

    def around(self, hit: WordHit, before: int, after: int) -> bytes:
        """The word with its neighbours, taken out from under its key."""
        stored = self.content[max(hit.offset - before, 0) : hit.offset + len(hit.word) + after]
        return bytes(byte ^ hit.key for byte in stored)


@dataclass(frozen=True, slots=True, kw_only=True)
class FileCheck:
    """`find` returns what it saw, in words, or None. It may ask for hits of its `words`.

    Checks with the same `basis` may fire on the same bytes, so they count as one sign.
    `technique` is from MITRE ATT&CK.
    """

    id: str
    label: str
    title: str
    advice: str
    technique: str
    basis: str
    find: Callable[[Specimen], str | None]
    words: tuple[bytes, ...] = ()

    def evidence(self, seen: str) -> Evidence:
        verdict = None if self.label == WEAKNESS else Status.SUSPICIOUS
        return Evidence(f"{self.title}: {seen}", self.label, verdict, rule=self.id)
