"""The page itself, and signing in to it."""

from pathlib import Path
from urllib.parse import parse_qs

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse, RedirectResponse, Response

from thingwatch.gateway.web.guard import (
    COOKIE,
    PAGE_HEADER,
    cookie_name,
    is_allowed,
    is_token,
    key_of,
)

FOLDER = Path(__file__).with_name("page")
COOKIE_SECONDS = 30 * 86400


def page_routes(secret: str) -> APIRouter:
    routes = APIRouter(include_in_schema=False)

    def signed_in(request: Request, offered: str) -> Response:
        if not is_token(offered, secret):
            return _form(was_wrong=True)
        response = RedirectResponse(f"/#key={key_of(secret, PAGE_HEADER)}", 303)
        is_secure = request.headers.get("origin", str(request.url)).startswith("https:")
        response.set_cookie(
            cookie_name(request),
            key_of(secret, COOKIE),
            COOKIE_SECONDS,
            httponly=True,
            samesite="lax",  # so that a link from elsewhere works; the cookie alone opens no data
            secure=is_secure,
        )
        return response

    @routes.get("/")
    def page(request: Request, token: str | None = None) -> Response:
        if token is not None:
            return signed_in(request, token)
        if not is_allowed(request, secret):
            return _form(was_wrong=False)
        return HTMLResponse((FOLDER / "index.html").read_bytes())

    @routes.post("/sign-in")
    async def sign_in(request: Request) -> Response:
        form = parse_qs((await request.body()).decode(errors="replace"))
        return signed_in(request, form.get("token", [""])[0])

    @routes.post("/sign-out")
    def sign_out(request: Request) -> Response:
        response = RedirectResponse("/", 303)
        response.delete_cookie(cookie_name(request))
        return response

    return routes


def _form(was_wrong: bool) -> Response:
    page = (FOLDER / "sign-in.html").read_text("utf-8")
    page = page.replace(" hidden>", ">") if was_wrong else page
    return HTMLResponse(page, 401, {"WWW-Authenticate": "Bearer"})
