"""VolMemLyzer's columns: the 55 of CIC-MalMem-2022, and what later versions call them."""

from collections.abc import Sequence

import polars as pl

from thingwatch.core.names import column_key

_PREFIX = "features."
_VIEWS = "pslist eprocess_pool ethread_pool pspcid_list csrss_handles session deskthrd".split()  # noqa: SIM905
_HANDLE_TYPES = {
    "Port": "port", "File": "file", "Event": "event", "Desk": "desktop", "Key": "key",
    "Thread": "thread", "Dir": "directory", "Semaph": "semaphore", "Timer": "timer",
    "Sec": "section", "Mutant": "mutant",
}  # fmt: skip
_SAME = (
    *(
        f"pslist.{name}"
        for name in ("nproc", "nppid", "avg_threads", "nprocs64bit", "avg_handlers")
    ),
    *(
        f"ldrmodules.not_in_{view}{mean}"
        for mean in ("", "_avg")
        for view in ("load", "init", "mem")
    ),
    "dlllist.ndlls",
    "malfind.ninjections",
    "malfind.commitCharge",
    "callbacks.ncallbacks",
)
_RENAMED = {
    "dlllist.avg_dllPerProc": "dlllist.avg_dlls_per_proc",
    "handles.nHandles": "handles.nhandles",
    "handles.avgHandles_per_proc": "handles.avg_handles_per_proc",
    **{f"handles.nType{new}": f"handles.n{old}" for new, old in _HANDLE_TYPES.items()},
    "modules.nModules": "modules.nmodules",
    "svcscan.nServices": "svcscan.nservices",
    "svcscan.Type_Kernel_Driver": "svcscan.kernel_drivers",
    "svcscan.Type_FileSys_Driver": "svcscan.fs_drivers",
    "svcscan.Type_Own": "svcscan.process_services",
    "svcscan.Type_Share": "svcscan.shared_process_services",
    "svcscan.State_Run": "svcscan.nactive",
    "callbacks.genericKernel": "callbacks.ngeneric",
    "malfind.avgInjec_per_proc": "malfind.uniqueInjections",
}
_OLD_ONLY = (
    *(f"psxview.not_in_{view}{mean}" for mean in ("", "_false_avg") for view in _VIEWS),
    "malfind.protection",
    "svcscan.interactive_process_services",
    "callbacks.nanonymous",
)
_OLD_NAME = {column_key(name): name for name in _SAME}
_OLD_NAME |= {column_key(new): old for new, old in _RENAMED.items()}

CARRIED_OVER = tuple(_OLD_NAME.values())
FEATURES = (*CARRIED_OVER, *_OLD_ONLY)


def _of_plugin(plugin: str, names: str) -> list[str]:
    return [f"{plugin}.{name}" for name in names.split()]


# In the order that version 1 writes them, after the dump's name.
VERSION_1 = (
    *_of_plugin("pslist", "nproc nppid avg_threads nprocs64bit avg_handlers"),
    *_of_plugin("dlllist", "ndlls avg_dlls_per_proc"),
    *_of_plugin("handles", "nhandles avg_handles_per_proc"),
    *(f"handles.n{kind}" for kind in _HANDLE_TYPES.values()),
    *(name for name in _SAME if name.startswith("ldrmodules.")),
    *_of_plugin("malfind", "ninjections commitCharge protection uniqueInjections"),
    *(name for name in _OLD_ONLY if name.startswith("psxview.")),
    *_of_plugin("connections", "nconnections nremotes"),
    *_of_plugin("sockets", "nsockets ntcp nudp"),
    "modules.nmodules",
    *_of_plugin("svcscan", "nservices kernel_drivers fs_drivers process_services"),
    *_of_plugin("svcscan", "shared_process_services interactive_process_services nactive"),
    *_of_plugin("callbacks", "ncallbacks nanonymous ngeneric"),
    *_of_plugin("apihooks", "nhooks nhooksInline nhooksUsermode"),
)
MALMEM_ORDER = tuple(name for name in VERSION_1 if name in FEATURES)

_OLD_KEYS = {column_key(name) for name in FEATURES}
_NEW_KEYS = set(_OLD_NAME) - _OLD_KEYS


def under_old_names(columns: Sequence[str]) -> list[str]:
    """A later version's columns, named as the old version names the same measure.

    A column that kept its name but changed its meaning carries the prefix, so it matches nothing.
    """
    keys = [column_key(name).removeprefix(column_key(_PREFIX)) for name in columns]
    prefixed = column_key(f"{_PREFIX}pslist.nproc") in map(column_key, columns)
    if not (prefixed or _NEW_KEYS.intersection(keys)):
        return list(columns)
    return [
        _OLD_NAME.get(key) or (_PREFIX + name.removeprefix(_PREFIX) if key in _OLD_KEYS else name)
        for name, key in zip(columns, keys, strict=True)
    ]


def describes_setup(column: str) -> bool:
    """Whether it counts what is installed on the machine: services, drivers and their callbacks."""
    return column_key(column).startswith(("svcscan", "modulesnmodules", "callbacksn"))


def counts_injections(column: str) -> bool:
    return column_key(column).removeprefix("features").startswith("malfind")


def with_blanks_as_zero(batch: pl.DataFrame, numbers: Sequence[str]) -> pl.DataFrame:
    """Where malfind finds nothing, version 3 leaves all of its columns blank."""
    injections = list(filter(counts_injections, numbers))
    others = [name for name in numbers if name not in injections]
    if not injections or not others:
        return batch
    found_nothing = pl.all_horizontal(pl.col(injections).is_null()) & pl.any_horizontal(
        pl.col(others).is_not_null()
    )
    return batch.with_columns(
        pl.when(found_nothing).then(0.0).otherwise(name).alias(name) for name in injections
    )
