"""The files of an image or a root file system as a tree, with the findings first."""

from dataclasses import dataclass, field

from thingwatch.core.verdict import FileVerdict, Status, Verdict

MAX_DEPTH = 24  # deeper folders stay in their file's name


@dataclass(slots=True)
class TreeNode:
    """A folder, a file, or an image, which is both. `status` is the gravest in it."""

    name: str
    status: Status = Status.CLEAN
    verdict: Verdict | None = None
    inner: dict[str, "TreeNode"] = field(default_factory=dict)

    @property
    def children(self) -> list["TreeNode"]:
        return sorted(self.inner.values(), key=lambda node: (node.status.rank, node.name))

    def add(self, steps: list[str], verdict: Verdict) -> None:
        self.status = min(self.status, verdict.verdict, key=lambda status: status.rank)
        if not steps:
            self.verdict = verdict
            return
        name = steps[0].removesuffix("!") if steps[1:] else steps[0]
        self.inner.setdefault(name, TreeNode(name)).add(steps[1:], verdict)


def image_trees(verdicts: list[Verdict]) -> tuple[list[TreeNode], list[Verdict]]:
    """A tree for each input that has files in it, and the verdicts that are in none."""
    images = {v.source for v in verdicts if _is_in_source(v) and v.subject != v.source}
    top, others = TreeNode(""), []
    for verdict in verdicts:
        if verdict.source in images and _is_in_source(verdict):
            path = verdict.subject.removeprefix(verdict.source).removeprefix("!").lstrip("/")
            tree = top.inner.setdefault(verdict.source, TreeNode(verdict.source))
            tree.add(path.split("/", MAX_DEPTH) if path else [], verdict)
        else:
            others.append(verdict)
    return top.children, others


def _is_in_source(verdict: Verdict) -> bool:
    source = verdict.source.rstrip("/")
    is_inside = verdict.subject.startswith((f"{source}/", f"{source}!/"))
    return isinstance(verdict, FileVerdict) and (is_inside or verdict.subject == verdict.source)
