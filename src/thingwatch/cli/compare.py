from typing import Annotated

import typer

from thingwatch.cli import learning
from thingwatch.cli.scan import Cluster


def compare(
    data: learning.Data,
    recipe: Annotated[
        list[str], typer.Option(metavar="NAME", help="Repeatable. The first is the reference.")
    ],
    folds: Annotated[int, typer.Option(help="Folds of the cross-validation.")] = 5,
    target: learning.Target = None,
    group: learning.Group = None,
    labels: learning.Labels = None,
    keep: learning.Keep = None,
    benign: learning.Benign = None,
    epochs: learning.Epochs = None,
    seed: learning.Seed = 0,
    changes: learning.Changes = None,
    config: learning.Config = None,
    cluster: Cluster = None,
    printed: learning.PrintAs = learning.Printed.TEXT,
) -> None:
    """Run recipes on the same folds, with mean, SD, 95% interval and a paired t-test."""
    from thingwatch.learning import verbs

    comparison = verbs.compare(
        data,
        recipe,
        folds=folds,
        labels=labels,
        target=target,
        group=group,
        keep=keep or (),
        benign=benign or (),
        epochs=epochs,
        seed=seed,
        cluster=cluster,
        settings=learning.settings_from(config, changes),
    )
    learning.warn(comparison.notes)
    if printed == learning.Printed.JSON:
        learning.print_json(comparison.plain())
        return
    first = next(iter(comparison.scores))
    for measure in ("macro_f1", "accuracy"):
        rows = [(measure.upper(), "MEAN", "SD", "95% INTERVAL", f"LEAD OF {first}", "PAIRED p")]
        for name in comparison.scores:
            own, test = comparison.estimate(name, measure), comparison.against_first(name, measure)
            gap = test.difference
            lead = f"{gap.mean:+.4f} ({gap.low:+.4f} to {gap.high:+.4f})", f"{test.p_value:.3g}"
            spread = f"{own.mean:.4f}", f"{own.sd:.4f}", f"{own.low:.4f} to {own.high:.4f}"
            rows.append((name, *spread, *(("", "") if name == first else lead)))
        learning.print_lines([*learning.aligned(rows), ""])
