"""The web console: static files that read the HTTP API from the browser. They hold no data, so they need no token."""

from importlib.resources import files
from pathlib import PurePath

from aiohttp import web
from aiohttp.typedefs import Handler

# Stated here because `mimetypes` goes by the host's tables, and browsers refuse a module of the wrong type.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy allowed, no string can become markup or code, even through a mistake in the page.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # or an upgrade could mix old modules with new
}


def add_console(app: web.Application) -> None:
    """Serve the console at `/console/`, and redirect `/` to it."""
    app.router.add_get("/", _redirect)
    app.router.add_get("/console", _redirect)
    for file in files(__name__).joinpath("static").iterdir():
        if content_type := _TYPES.get(PurePath(file.name).suffix):
            path = "/console/" + file.name.removesuffix("index.html")
            app.router.add_get(path, _serve(file.read_bytes(), content_type))


async def _redirect(request: web.Request) -> web.Response:
    return web.Response(status=302, headers={"Location": "/console/"})


def _serve(body: bytes, content_type: str) -> Handler:
    async def handle(request: web.Request) -> web.Response:
        return web.Response(body=body, content_type=content_type, charset="utf-8", headers=_HEADERS)

    return handle
