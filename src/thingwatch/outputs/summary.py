"""The summary, in words."""

from thingwatch.core.summary import Summary
from thingwatch.core.text import printable
from thingwatch.core.verdict import Status


def verdict_counts(summary: Summary) -> dict[str, int]:
    return {status.value: summary.verdicts[status] for status in Status if summary.verdicts[status]}


def summary_lines(summary: Summary) -> list[str]:
    parts = [f"Read {summary.read:,}"]
    if summary.skipped:
        reasons = (f"{count:,} {reason}" for reason, count in summary.skipped.most_common())
        parts.append(f"Skipped: {', '.join(reasons)}")
    if counts := verdict_counts(summary):
        parts.append("Verdicts: " + ", ".join(f"{n:,} {name}" for name, n in counts.items()))
    return [printable(line) for line in (*summary.notes, ". ".join(parts) + ".")]
