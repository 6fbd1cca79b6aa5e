"""What a million synthetic indicators cost: to prepare, to open, and to a scan of each input.

    python -m benchmarks.intel_speed WORK [INPUT...] [--show DEVICE]

Times are seconds of CPU, and the best of three runs. Run nothing else meanwhile.
"""

import argparse
import os
import random
import socket
import subprocess
import sys
from pathlib import Path

INDICATORS = 1_000_000
RUNS = 3


def write_list(path):
    """Addresses, ranges, domains, URLs and hashes. None is in the loads' traffic."""
    chance = random.Random(0)

    def address():
        return socket.inet_ntoa(chance.randrange(11 << 24, 100 << 24).to_bytes(4))

    def domain():
        return f"{chance.randbytes(6).hex()}.example"

    makers = {
        address: 40,
        lambda: f"{address()}/28": 2,
        domain: 28,
        lambda: f"http://{domain()}/{chance.randbytes(4).hex()}": 15,
        lambda: chance.randbytes(32).hex(): 15,
    }
    chosen = chance.choices(list(makers), list(makers.values()), k=INDICATORS)
    path.write_text("".join(f"{make()}\n" for make in chosen))


def cost(*arguments):
    """Seconds of CPU, and the peak in megabytes."""
    command = [sys.executable, "-m", "thingwatch", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 1), command
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("inputs", nargs="*", type=Path)
    parser.add_argument("--show", metavar="DEVICE", help="also time show, for a device in each")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    os.environ["XDG_CACHE_HOME"] = str(given.work.absolute())
    write_list(listed := given.work / "million.txt")
    print("preparing: {:.1f} s, {:.0f} MB".format(*cost("intel", "list", listed)), flush=True)
    for path in given.inputs:
        runs = [(cost("scan", path), cost("scan", path, "--intel", listed)) for _ in range(RUNS)]
        without, with_list = (
            "{:.2f} s, {:.0f} MB".format(*min(each)) for each in zip(*runs, strict=True)
        )
        print(f"{path.name}: {without}; with the list {with_list}", flush=True)
        if given.show:
            best = min(cost("show", given.show, path) for _ in range(RUNS))
            print("{}: show {:.2f} s, {:.0f} MB".format(path.name, *best), flush=True)
