"""Every accuracy figure for file models: OMP_NUM_THREADS=1 python -m benchmarks.images DATA

Runs what results/images.json lacks, then prints the tables. Without DATA it only prints.
"""

import sys
from pathlib import Path

from benchmarks.images import backdoors, captures, headers
from benchmarks.images.tables import print_tables

EXPERIMENTS = (
    backdoors.ensembles,
    headers.accuracies,
    headers.costs,
    backdoors.hybrids,
    captures.raw_files,
    backdoors.unknowns,
)

for data in sys.argv[1:]:
    for experiment in EXPERIMENTS:
        experiment(Path(data))
print_tables()
