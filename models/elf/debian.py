"""Downloads Debian packages of any release and architecture, without touching the system's apt."""

import re
import subprocess
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

MIRROR = "http://deb.debian.org/debian"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


class Release:
    """One suite for one architecture, with an apt configuration of its own under `home`."""

    def __init__(self, home: Path, suite: str, architecture: str) -> None:
        self.name = f"{suite}-{architecture}"
        self.home = home / self.name
        self._options = [
            f"-oDir={self.home}",
            f"-oDir::State::status={self.home}/status",
            f"-oDir::Etc::SourceList={self.home}/sources.list",
            f"-oAPT::Architecture={architecture}",
            f"-oAPT::Architectures={architecture}",
            "-oAcquire::Languages=none",
            "-oAPT::Sandbox::User=root",
        ]
        self._source = f"deb [arch={architecture} signed-by={KEYRING}] {MIRROR} {suite} main\n"

    @cached_property
    def index(self) -> dict[str, dict[str, str]]:
        """Each package's fields."""
        lists = self.home / "var/lib/apt/lists"
        if not (self.home / "updated").exists():
            for folder in ("var/lib/apt/lists/partial", "var/cache/apt", "etc/apt/preferences.d"):
                (self.home / folder).mkdir(parents=True, exist_ok=True)
            (self.home / "status").touch()
            (self.home / "sources.list").write_text(self._source)
            subprocess.run(["apt-get", "-qq", *self._options, "update"], check=True)
            (self.home / "updated").touch()
        field = re.compile(r"(?m)^(Package|Source|Architecture|Section|Size|Depends): (.*)")
        text = "".join(
            subprocess.check_output(["/usr/lib/apt/apt-helper", "cat-file", path], text=True)
            for path in lists.glob("*Packages*")
        )
        records = (dict(field.findall(record)) for record in text.split("\n\n"))
        return {record["Package"]: record for record in records if record}

    def source_of(self, package: str) -> str:
        return self.index[package].get("Source", package).split()[0]

    def unpacked(self, packages: Iterable[str]) -> dict[str, Path]:
        """The folder of each of these packages that the release has."""
        folders = {name: self.home / "unpacked" / name for name in packages if name in self.index}
        if missing := [name for name, folder in folders.items() if not folder.exists()]:
            (self.home / "unpacked").mkdir(exist_ok=True)
            subprocess.run(["apt-get", "-qq", *self._options, "download", *missing], cwd=self.home)
        for archive in self.home.glob("*.deb"):
            draft = self.home / "draft"
            subprocess.run(["dpkg-deb", "-x", archive, draft], check=True)
            draft.rename(self.home / "unpacked" / archive.name.partition("_")[0])
            archive.unlink()
        return {name: folder for name, folder in folders.items() if folder.exists()}
