"""Keeps an image's thousands of files readable: findings first, and the rest listed apart."""

from collections import defaultdict
from collections.abc import Iterator

from thingwatch.core.text import counted
from thingwatch.core.verdict import Evidence, FileVerdict, Status

MOST_LISTED = 100
# The labels of evidence that changes no verdict, with their headings.
HEADINGS = {
    "added": "Added since the known-good image",
    "changed": "Changed since the known-good image",
    "removed": "Removed since the known-good image",
    "weakness": "Weaknesses, which change no verdict",
}


def is_listed_apart(evidence: Evidence) -> bool:
    return evidence.label in HEADINGS and evidence.verdict is None


class FileListing:
    def __init__(self) -> None:
        self._apart: dict[str, list[str]] = defaultdict(list)
        self._hidden = self._unknown = 0

    def add(self, verdict: FileVerdict) -> None:
        for item in verdict.evidence:
            if item.label == "removed":
                self._apart[item.label].append(item.summary)
            elif item.label == "weakness":
                self._apart[item.label].append(f"{verdict.subject}: {item.summary}")
            elif item.label in HEADINGS:
                self._apart[item.label].append(verdict.subject)

    def shows(self, verdict: FileVerdict) -> bool:
        """Adds it, and says whether it gets a line. Most of an image's files are only counted."""
        self.add(verdict)
        if verdict.subject == verdict.source or verdict.verdict.is_finding:
            return True
        self._unknown += verdict.verdict != Status.CLEAN
        is_hidden = verdict.verdict == Status.CLEAN or self._unknown > MOST_LISTED
        self._hidden += is_hidden
        return not is_hidden

    def sections(self) -> Iterator[tuple[str, list[str]]]:
        for label, heading in HEADINGS.items():
            if lines := self._apart.get(label):
                more = [f"and {len(lines) - MOST_LISTED:,} more"] * (len(lines) > MOST_LISTED)
                yield heading, lines[:MOST_LISTED] + more

    def closing_lines(self) -> Iterator[str]:
        for heading, lines in self.sections():
            yield f"{heading}:"
            yield from (f"    {line}" for line in lines)
        if self._hidden:
            yield f"and {counted(self._hidden, 'more file')}, none flagged; --format csv lists all"
