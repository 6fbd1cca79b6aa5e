"""Goes through an image, an archive or a folder, and whatever is nested in it."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from thingwatch.core.errors import InputError, cause_of
from thingwatch.files.checks.scripts import PERSISTENCE, startup_link
from thingwatch.files.examination import INSIDE, Examination
from thingwatch.files.examiner import Examiner
from thingwatch.files.kinds import holds_code
from thingwatch.files.routing import is_startup_file
from thingwatch.files.unpack.carve import carve
from thingwatch.files.unpack.folder import FolderListing
from thingwatch.files.unpack.workspace import (
    ArchiveEntry,
    Stored,
    UnpackError,
    Workspace,
    content_of,
)

MANY_FILES = 16  # with fewer, the work is probably in one of them, a level down
MOST_PARTS_NAMED = 6

Visit = Callable[[Examination, memoryview, list[memoryview]], None]  # with its content and pieces
Spread = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]


@dataclass(frozen=True, slots=True)
class ImageWalk:
    """With no `examiner` it only lists. `spread` maps a function over jobs, on several cores."""

    workspace: Workspace
    examiner: Examiner | None
    spread: Spread = map
    visit: Visit | None = None

    def file(self, subject: str, path: str, content: memoryview, depth: int = 0) -> Examination:
        found = Examination(subject, path, sha256=hashlib.sha256(content).hexdigest())
        carved = carve(content, self.workspace, depth)
        found.problems, found.parts = carved.problems, carved.parts
        if carved.entries:
            more = len(carved.parts) > MOST_PARTS_NAMED
            found.kind = ", ".join([*carved.parts[:MOST_PARTS_NAMED], *["and more"] * more])
            found.kind = found.kind or "the part that could be read"
            found.members = self._members(subject + INSIDE, carved.entries, depth + 1, content_of)
            found.outside = {hashlib.sha256(p).hexdigest(): holds_code(p) for p in carved.pieces}
        if self.examiner:
            self.examiner.examine(found, content, carved.pieces)
        if self.visit:
            self.visit(found, content, carved.pieces)
        return found

    def folder(self, subject: str, listing: FolderListing) -> Examination:
        found = Examination(subject, "/", "a folder")
        found.members = self._members(subject.rstrip("/"), listing.entries, 0, self.workspace.read)
        return found

    def _members(
        self,
        prefix: str,
        entries: list[ArchiveEntry],
        depth: int,
        read: Callable[[str], memoryview],
    ) -> list[Examination]:
        """A file with several hard links is examined once, and reported under each name."""
        members, seen = [], Counter[str]()
        names: dict[Stored, list[Examination]] = defaultdict(list)
        for entry in entries:
            seen[entry.name] += 1  # two file systems of one image may have the same paths
            subject = prefix + entry.name + (f" ({seen[entry.name]})" * (seen[entry.name] > 1))
            member = Examination(subject, entry.name, link=entry.link)
            if entry.stored:
                names[entry.stored].append(member)
                continue
            member.problems += filter(None, [entry.problem])
            if entry.link and (wrong := startup_link(entry.name, entry.link)):
                member.add(PERSISTENCE.basis, PERSISTENCE.evidence(wrong))
            members.append(member)
        is_many = len(names) >= MANY_FILES
        inner = replace(self, spread=map) if is_many else self

        def examined(stored: Stored) -> list[Examination]:
            first, *others = sorted(
                names[stored], key=lambda m: (not is_startup_file(m.path), m.path)
            )
            try:
                content = read(stored) if isinstance(stored, str) else stored()
                found = inner.file(first.subject, first.path, content, depth)
            except UnpackError as error:
                found = replace(first, problems=[str(error)])
            except (OSError, InputError) as error:
                found = replace(first, problems=[f"it cannot be read: {cause_of(error)}"])
            return [found, *(found.copy_as(other.subject, other.path) for other in others)]

        for each in (self.spread if is_many else map)(examined, list(names)):
            members += each
        return sorted(members, key=lambda member: member.subject)
