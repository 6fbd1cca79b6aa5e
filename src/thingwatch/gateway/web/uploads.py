"""Scans an uploaded file, and keeps nothing of it."""

import tempfile
import threading
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from thingwatch.core.source import open_source
from thingwatch.core.text import printable, size_text
from thingwatch.core.verdict import Verdict
from thingwatch.gateway.settings import Settings
from thingwatch.gateway.web.guard import UPLOADS
from thingwatch.outputs.json_lines import plain, plain_summary
from thingwatch.scanning.judges import Judges
from thingwatch.scanning.scan import Scan
from thingwatch.store.allow_rules import load_rules
from thingwatch.store.database import Database
from thingwatch.store.retention import MEGABYTE

MOST_VERDICTS = 500
MOST_EXPANSION = 10  # times the upload limit, once decompressed
_BODY = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


class ScanView(BaseModel):
    """As `scan --format jsonl` writes them, gravest first. The summary counts those left out."""

    verdicts: list[dict[str, Any]]
    summary: dict[str, Any]


def upload_routes(database: Database, settings: Settings) -> APIRouter:
    routes, turn = APIRouter(), threading.Lock()

    @routes.post(UPLOADS, openapi_extra={"requestBody": {"required": True, "content": _BODY}})
    async def scan_upload(
        request: Request, name: Annotated[str, Query(min_length=1, max_length=255)] = "upload"
    ) -> ScanView:
        """Scan the request's body: a capture, a log, firmware, or what a served model takes."""
        if not turn.acquire(blocking=False):
            raise HTTPException(429, "another upload is being scanned; try again shortly")
        try:
            with tempfile.NamedTemporaryFile(prefix="thingwatch-") as file:
                async for chunk in request.stream():
                    file.write(chunk)
                file.flush()
                return await run_in_threadpool(
                    _scanned, file.name, printable(name), database, settings
                )
        except ClientDisconnect:
            raise HTTPException(400, "the upload was cut short") from None
        finally:
            turn.release()

    return routes


def _scanned(path: str, name: str, database: Database, settings: Settings) -> ScanView:
    _refuse_bomb(Path(path), MOST_EXPANSION * settings.serve.upload_megabytes * MEGABYTE)
    allow = [*settings.allow, *load_rules(database).values()]
    judges = Judges(settings.model, settings.home_net, intel=settings.indicators(), allow=allow)
    run = Scan([path], judges)
    kept: list[Verdict] = []
    for verdict in run:
        kept.append(verdict)
        if len(kept) == 2 * MOST_VERDICTS:
            kept = _gravest(kept)
    return ScanView(
        verdicts=[_renamed(plain(verdict), path, name) for verdict in _gravest(kept)],
        summary=_renamed(plain_summary(run.summary), path, name),
    )


def _refuse_bomb(path: Path, most: float) -> None:
    with open_source(path) as source:
        size = 0
        while source.compressed and (more := source.read(MEGABYTE)):
            if (size := size + len(more)) > most:
                raise HTTPException(413, f"decompressed, it is larger than {size_text(most)}")


def _gravest(verdicts: list[Verdict]) -> list[Verdict]:
    return sorted(verdicts, key=lambda verdict: verdict.verdict.rank)[:MOST_VERDICTS]


def _renamed(value: Any, path: str, name: str) -> Any:
    if isinstance(value, dict):
        return {key: _renamed(each, path, name) for key, each in value.items()}
    if isinstance(value, list):
        return [_renamed(each, path, name) for each in value]
    return value.replace(path, name) if isinstance(value, str) else value
