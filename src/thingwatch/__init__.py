"""Finds malware and attacks on IoT networks from traffic, executables and memory features.

The verbs are those of the command line. Each is imported when it is first used.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from thingwatch import flows as _flows_package

if TYPE_CHECKING:
    from thingwatch.core.errors import ThingwatchError as ThingwatchError
    from thingwatch.core.summary import Summary as Summary
    from thingwatch.core.verdict import DeviceVerdict as DeviceVerdict
    from thingwatch.core.verdict import Evidence as Evidence
    from thingwatch.core.verdict import FileVerdict as FileVerdict
    from thingwatch.core.verdict import Status as Status
    from thingwatch.core.verdict import Verdict as Verdict
    from thingwatch.detect.devices.incidents import Alert as Alert
    from thingwatch.pipeline.demo import demo as demo
    from thingwatch.pipeline.image import write_image as write_image
    from thingwatch.pipeline.scan import scan as scan
    from thingwatch.service.serve import serve as serve
    from thingwatch.service.watch import watch as watch
    from thingwatch.training.recipes import recipes as recipes
    from thingwatch.training.tables.estimator import TableClassifier as TableClassifier
    from thingwatch.training.verbs import audit as audit
    from thingwatch.training.verbs import compare as compare
    from thingwatch.training.verbs import evaluate as evaluate
    from thingwatch.training.verbs import explain as explain
    from thingwatch.training.verbs import train as train

__version__ = "0.1.0"

_HOMES = {
    "core.errors": ("ThingwatchError",),
    "core.summary": ("Summary",),
    "core.verdict": ("DeviceVerdict", "Evidence", "FileVerdict", "Status", "Verdict"),
    "detect.devices.incidents": ("Alert",),
    "pipeline.demo": ("demo",),
    "pipeline.image": ("write_image",),
    "pipeline.scan": ("scan",),
    "service.serve": ("serve",),
    "service.watch": ("watch",),
    "training.recipes": ("recipes",),
    "training.tables.estimator": ("TableClassifier",),
    "training.verbs": ("audit", "compare", "evaluate", "explain", "train"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(["flows", *(name for names in _HOMES.values() for name in names)])


class _FlowsVerb(ModuleType):
    """`thingwatch.flows` names both the meter's package and the verb, so it is callable."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return import_module(f"{__name__}.pipeline.flows").flows(*arguments, **options)


_flows_package.__class__ = _FlowsVerb
