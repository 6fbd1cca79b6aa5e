"""Rows of text in Zeek's columns to flow records, leaving out the rows that make no sense."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import DTypeLike, NDArray

from thingwatch.core.jit import Records
from thingwatch.flows import records
from thingwatch.flows.framing import LAST_SECOND
from thingwatch.flows.records import FLOW, SECOND
from thingwatch.inputs.logs import values
from thingwatch.inputs.logs.columns import COUNTS, PORTS, REQUIRED, SOUND, UNSET

MAX_COUNT = 1e18
FULL_PACKET = 1400
TCP_HEADERS, OTHER_HEADERS = 40, 28
_LIMITS = {"duration": LAST_SECOND} | dict.fromkeys(PORTS, 65535)
_ORIG_SILENT = (records.SHR,)
_RESP_SILENT = (records.S0, records.SH, records.RSTOS0)

Column = NDArray[Any]


class Rows:
    """One block. After `flows`, `sound` marks the rows kept, and `fault` describes another."""

    def __init__(self, text: pl.DataFrame) -> None:
        self._text = text
        self.sound: NDArray[np.bool_] = text[SOUND].to_numpy(writable=True)
        self.fault = None if self.sound.all() else "a line is cut short or malformed"

    def flows(self) -> Records:
        flows = np.zeros(len(self._text), FLOW)
        flows["start"] = self._times()
        flows["duration"] = np.round(np.nan_to_num(self._numbers("duration")) * SECOND)
        flows["protocol"] = self._protocols()
        history, _ = self._parsed("history", values.history, values.HISTORY_BYTES)
        flows["history"] = history.view(np.uint8).reshape(flows["history"].shape)
        states, has_state = self._parsed("conn_state", values.state, np.uint8)
        counts = {name: self._numbers(name) for name in COUNTS}
        flows["missed_bytes"] = np.nan_to_num(counts["missed_bytes"])
        headers = np.where(flows["protocol"] == records.TCP, TCP_HEADERS, OTHER_HEADERS)
        for name, silent in (("orig", _ORIG_SILENT), ("resp", _RESP_SILENT)):
            self._read_endpoint(name, flows[name]["at"])
            flows[f"local_{name}"], _ = self._parsed(f"local_{name}", values.truth, np.bool_)
            sizes = [counts[f"{name}_{size}"] for size in ("pkts", "ip_bytes", "bytes")]
            _fill_sizes(flows[name], sizes, headers, np.isin(states, silent))
        flows["state"] = states if has_state.all() else np.where(has_state, states, _guess(flows))
        self._reject("conn_state", ~has_state & np.isnan(counts["resp_pkts"]))
        return flows if self.sound.all() else flows[self.sound]

    def _read_endpoint(self, name: str, endpoint: Records) -> None:
        packed, _ = self._parsed(f"id.{name}_h", values.address, values.ADDRESS_BYTES)
        endpoint["high"], endpoint["low"] = packed.view(">i8").reshape(-1, 2).T
        endpoint["port"] = np.nan_to_num(self._numbers(f"id.{name}_p"))
        endpoint["mac"], _ = self._parsed(f"{name}_l2_addr", values.mac, np.int64)

    def _protocols(self) -> Column:
        named, _ = self._parsed("proto", values.protocol, np.uint8)
        numbers = self._numbers("ip_proto")
        return np.where(numbers <= values.OTHER_PROTOCOL, numbers, named)

    def _times(self) -> Column:
        text = pl.col("ts")
        times = self._text.select(values.epoch_microseconds(values.number(text))).to_series()
        if times.has_nulls() and self._text["ts"].dtype == pl.String:
            text = _tidied(text)
            either = values.epoch_microseconds(values.number(text)), values.microseconds(text)
            times = self._text.select(pl.coalesce(either)).to_series()
        result = times.fill_null(-1).to_numpy()
        self._reject("ts", (result < 0) | (result > LAST_SECOND * SECOND))
        return result

    def _numbers(self, name: str) -> Column:
        """NaN where unset."""
        if name not in self._text.columns:
            return np.full(len(self._text), np.nan)
        text = self._text[name]
        numbers = text.cast(pl.Float64, strict=False)
        if text.dtype == pl.String and numbers.null_count() > text.null_count():
            odd = numbers.is_null() & (text != "-")
            if odd.any():
                text = self._text.select(_tidied(pl.col(name), name == "duration")).to_series()
                numbers = text.cast(pl.Float64, strict=False)
                self._reject(
                    name, (numbers.is_null() & ~text.is_in(UNSET)).fill_null(False).to_numpy()
                )
        result = numbers.to_numpy()
        if name in REQUIRED:
            self._reject(name, np.isnan(result))
        if name.endswith("_bytes") or name == "duration":  # Zeek itself can overshoot in these
            result = np.clip(result, 0, _LIMITS.get(name, MAX_COUNT))
        wild = (result < 0) | (result > _LIMITS.get(name, MAX_COUNT))
        self._reject(name, wild)
        return np.where(wild, 0, result) if wild.any() else result

    def _parsed(
        self, name: str, parse: Callable[[str], Any], dtype: DTypeLike
    ) -> tuple[Column, NDArray[np.bool_]]:
        """Each distinct text is parsed once. Returns the values, and where they were set."""
        rows = len(self._text)
        if name not in self._text.columns or self._text[name].null_count() == rows:
            self._reject(name, np.full(rows, name in REQUIRED))
            return np.zeros(rows, dtype), np.zeros(rows, np.bool_)
        text = self._text[name].fill_null("")
        distinct = text.unique()
        parsed, is_set = np.zeros(len(distinct), dtype), np.zeros(len(distinct), np.bool_)
        is_bad = np.zeros(len(distinct), np.bool_)
        for at, cell in enumerate(distinct.str.strip_chars().to_list()):
            try:
                if cell not in UNSET:
                    parsed[at], is_set[at] = parse(cell), True
            except ValueError:
                is_bad[at] = True
        if len(distinct) == 1:
            codes = np.zeros(rows, np.uint8)
        else:
            codes = text.cast(pl.Enum(distinct)).to_physical().to_numpy()
        if (is_bad := ~is_set if name in REQUIRED else is_bad).any():
            self._reject(name, is_bad[codes])
        return parsed.take(codes), is_set.take(codes)

    def _reject(self, name: str, bad: NDArray[np.bool_]) -> None:
        if bad.any():
            self.sound &= ~bad
            cell = self._text[name][int(bad.argmax())] if name in self._text.columns else None
            fault = f"{name} is missing" if cell is None else f"{name} cannot be {str(cell)[:40]!r}"
            self.fault = self.fault or fault


def _tidied(text: pl.Expr, has_fraction: bool = True) -> pl.Expr:
    """Spaces and a decimal comma, as spreadsheets leave them. A comma in a count is not guessed."""
    text = text.str.strip_chars()
    return text.str.replace(",", ".", literal=True) if has_fraction else text


def _fill_sizes(side: Records, sizes: list[Column], headers: Column, silent: Column) -> None:
    """Estimate each size that the log leaves out from those that it has."""
    packets, ip_bytes, payload = sizes
    if np.isnan(packets).any():
        least = np.ceil(np.nan_to_num(np.fmax(ip_bytes, payload)) / FULL_PACKET)
        packets = np.where(np.isnan(packets), np.where(silent, 0, np.maximum(1, least)), packets)
    if np.isnan(ip_bytes).any():
        ip_bytes = np.where(
            np.isnan(ip_bytes), np.nan_to_num(payload) + headers * packets, ip_bytes
        )
    side["packets"] = packets
    side["ip_bytes"] = np.minimum(ip_bytes, MAX_COUNT)
    side["payload_bytes"] = np.where(
        np.isnan(payload), np.clip(ip_bytes - headers * packets, 0, MAX_COUNT), payload
    )


def _guess(flows: Records) -> Column:
    """conn_state, for logs without it: answered or not."""
    by_sender = np.where(flows["orig"]["packets"] > 0, records.SF, records.SHR)
    guessed = np.where(flows["resp"]["packets"] > 0, by_sender, records.S0)
    return np.where(np.isin(flows["protocol"], (records.TCP, records.UDP)), guessed, records.OTH)
