"""Builds uClibc-ng, the C library of most routers and most bots. Debian has only its source."""

import os
import shutil
import subprocess
from pathlib import Path

from debian import Release

TARGETS = {
    "armel": ("arm", "CONFIG_ARM_EABI=y ARCH_WANTS_LITTLE_ENDIAN=y"),
    "mipsel": ("mips", "ARCH_WANTS_LITTLE_ENDIAN=y"),
    "mips": ("mips", "ARCH_WANTS_BIG_ENDIAN=y"),
    "i386": ("i386", ""),
    "powerpc": ("powerpc", ""),
}
OPTIONS = "HAVE_SHARED=n DOPIC=n UCLIBC_HAS_IPV6=y UCLIBC_SUSV3_LEGACY=y UCLIBC_SUSV4_LEGACY=y"


def built_uclibc(host: Release, architecture: str, triplet: str) -> Path:
    """The path of its libc.a."""
    home = host.home / f"uclibc-{architecture}"
    if (home / "lib/libc.a").exists():
        return home / "lib/libc.a"
    compiler = [f"gcc-12-{triplet}", f"cpp-12-{triplet}", f"binutils-{triplet}"]
    headers = [f"{name}-{architecture}-cross" for name in ("libgcc-12-dev", "linux-libc-dev")]
    root = host.home / f"compiler-{architecture}"
    for folder in host.unpacked([*compiler, *headers]).values():
        subprocess.run(["cp", "-alfT", folder, root], check=True)
    (source,) = host.unpacked(["uclibc-source"]).values()
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir()
    archive = next(source.rglob("*.tar.*"))
    subprocess.run(["tar", "-xf", archive, "--strip-components=1", "-C", home], check=True)
    target, options = TARGETS[architecture]
    settings = [f"TARGET_{target}=y", *f"{options} {OPTIONS}".split()]
    settings.append(f'KERNEL_HEADERS="{root}/usr/{triplet}/include"')
    (home / ".config").write_text("\n".join(settings) + "\n")
    environment = os.environ | {"LD_LIBRARY_PATH": f"{root}/usr/lib/x86_64-linux-gnu"}
    tools = f"{root}/usr/bin/{triplet}-"
    make = ["make", "-s", f"CROSS_COMPILE={tools}", f"CC={tools}gcc-12 -B{root}/usr/{triplet}/bin"]
    for goal in ("olddefconfig", "headers", "lib/libc.a", "startfiles"):
        subprocess.run([*make, goal], cwd=home, env=environment, check=True)
    return home / "lib/libc.a"
