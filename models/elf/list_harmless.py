"""Lists the digests of what gather.py gathered: python models/elf/list_harmless.py FOLDER

It writes FOLDER/benign-debian.csv. `source` is what `train` keeps on one side of a split.
"""

import csv
import hashlib
import sys
from pathlib import Path

from thingwatch.files.elf import ElfHeader
from thingwatch.files.tlsh import tlsh_of
from thingwatch.files.upx import UpxHeader


def form_of(path: Path, content: bytes) -> str:
    elf = ElfHeader.of(content)
    if path.suffix == ".upx" or (elf and UpxHeader.of(content, elf)):
        return "packed"
    return "static" if elf and elf.is_static else "other"


def main(home: Path) -> None:
    with (home / "benign-debian.csv").open("w", newline="") as file:
        out = csv.writer(file)
        out.writerow(["sha256", "tlsh", "family", "source", "kind", "form", "name"])
        for path in sorted(home.glob("harmless/*/*/*")):
            content = path.read_bytes()
            if digest := tlsh_of(content):
                sha256, origin = hashlib.sha256(content).hexdigest(), path.parent
                kind, form = origin.parent.name, form_of(path, content)
                out.writerow([sha256, digest, "benign", origin.name, kind, form, path.name])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
