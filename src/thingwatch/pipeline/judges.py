"""Hands each input to the models that are for it."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from thingwatch.core.errors import InputError, cause_of
from thingwatch.core.summary import Summary
from thingwatch.core.verdict import Result, unreadable
from thingwatch.inputs.forms import Form, why_not_traffic
from thingwatch.inputs.source import PathLike, Source, open_source
from thingwatch.model.card import InputKind
from thingwatch.model.folder import SHIPPED, ModelFolder, open_model
from thingwatch.pipeline.judge import Judge

if TYPE_CHECKING:
    from thingwatch.pipeline.traffic import TrafficJudge

_NEEDS_MODEL = {
    Form.TABLE: "not a capture or a flow log; to scan it as a table, give --model a table model "
    "(thingwatch train DATA.csv -o model/)",
    **dict.fromkeys(
        (Form.EXECUTABLE, Form.IMAGE),
        "no model for executables and their images ships with thingwatch; train one on a folder "
        "a class (thingwatch train corpus/ -o model/), then scan with --model model/",
    ),
}


class Judges:
    """The user's models; the shipped detector takes the traffic that none of them is for."""

    def __init__(self, models: Sequence[PathLike], home_net: Sequence[str]) -> None:
        self._home_net = home_net
        self._models = [open_model(path) for path in models]
        self._given = [self._judge_of(model) for model in self._models]

    @property
    def kinds(self) -> set[InputKind]:
        return {model.card.input_kind for model in self._models}

    @cached_property
    def shipped(self) -> "TrafficJudge":
        return self._traffic_judge(open_model(SHIPPED))

    def detectors(self) -> "list[TrafficJudge]":
        given = [model for model in self._models if model.card.input_kind == InputKind.TRAFFIC]
        return [self._traffic_judge(model) for model in given] or [self.shipped]

    def judge(self, name: str, summary: Summary) -> Iterator[Result]:
        """A bad input gives an `error` verdict; it raises nothing."""
        try:
            with open_source(name) as source:
                first, *others = self._chosen(source, summary)
                yield from first.judge(source, summary)
            for judge in others:
                again = Summary()  # so that the input is counted once
                with open_source(name) as source:
                    yield from judge.judge(source, again)
                summary.notes += [note for note in again.notes if note not in summary.notes]
        except (InputError, OSError) as error:
            yield unreadable(name, cause_of(error).removeprefix(f"{name}: "))

    def _chosen(self, source: Source, summary: Summary) -> list[Judge]:
        chosen = [judge for judge in self._given if judge.accepts(source)]
        if len(chosen) > 1 and source.path is None:
            raise InputError("a pipe can be read by one model only; save it to a file")
        if chosen:
            return chosen
        if not source.form.is_traffic:
            raise InputError(
                source.damage or _NEEDS_MODEL.get(source.form) or why_not_traffic(source.form)
            )
        if self._given:
            summary.notes.append(
                f"{source.name}: no given model is for it; the shipped one judged it"
            )
        return [self.shipped]

    def _judge_of(self, model: ModelFolder) -> Judge:
        if model.card.input_kind == InputKind.TRAFFIC:
            return self._traffic_judge(model)
        if model.card.input_kind == InputKind.FILE:
            from thingwatch.pipeline.files import FileJudge

            return FileJudge(model)
        from thingwatch.pipeline.rows import RowJudge

        return RowJudge(model)

    def _traffic_judge(self, model: ModelFolder) -> "TrafficJudge":
        from thingwatch.pipeline.traffic import TrafficJudge

        return TrafficJudge(model, self._home_net)
