"""The web console's files. They hold no data, so they need no credentials."""

import hashlib
from functools import cache
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response

router = APIRouter(include_in_schema=False)

_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{directive} 'none'" for directive in ("base-uri", "form-action", "frame-ancestors", "trusted-types")),
    # With no trusted type allowed, the browser refuses every way of turning a string into markup.
    "require-trusted-types-for 'script'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}


@cache
def _files() -> dict[str, bytes]:
    """By path. Requests are looked up here and never on disk, so no path can reach another file."""
    root = Path(__file__).parent
    return {file.relative_to(root).as_posix(): file.read_bytes() for file in root.rglob("*") if file.suffix in _TYPES}


@router.get("/")
@router.get("/docs")
async def page(request: Request) -> Response:
    return await file(request, "index.html")


@router.get("/console/{folder}/{name}")
async def file_in_folder(request: Request, folder: str, name: str) -> Response:
    return await file(request, f"{folder}/{name}")


@router.get("/console/{name}")
async def file(request: Request, name: str) -> Response:
    if (content := _files().get(name)) is None:
        raise HTTPException(404)
    headers = {**_HEADERS, "ETag": f'"{hashlib.sha256(content).hexdigest()[:32]}"'}
    if headers["ETag"] in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=_TYPES[Path(name).suffix])
