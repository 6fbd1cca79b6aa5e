"""Synthetic tables with a known signal."""

import numpy as np
import polars as pl

CLASSES = ("benign", "scan", "flood")


def planted(rows=600, classes=3, seed=0):
    """`size` and `rate` carry the class; the other columns are noise."""
    random = np.random.default_rng(seed)
    label = random.integers(classes, size=rows)
    return pl.DataFrame(
        {
            "noise": random.normal(size=rows).round(4),
            "count": random.poisson(2000, rows),
            "proto": random.choice(["tcp", "udp", "icmp"], rows),
            "size": (1500 + 100 * label + random.normal(0, 14, rows)).round(2),
            "state": random.choice(["open", "closed", "-"], rows),
            "rate": ((label == 1) + random.normal(0, 0.25, rows)).round(4),
            "label": np.array(CLASSES)[label],
        }
    )


def write(frame, path):
    frame.write_csv(path)
    return path
