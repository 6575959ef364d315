"""The gateway's routes for the dashboard and for PicoClaw's /fleet/* reports."""

import functools
import importlib.util
from pathlib import Path
from typing import Any

from aiohttp import web

from moteclaw import Fault
from moteclaw_host.fleet import http_reports
from moteclaw_host.gateway.recorder import Recorder
from moteclaw_host.node.http.requests import (
    HttpError,
    build_ok_response,
    get_bearer_token,
    read_json_body,
)
from moteclaw_host.node.http.tokens import matches_static_token

_STATIC_DIRECTORY = Path(__file__).parent / "dashboard" / "page"
_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_EMPTY_STYLE_HASH = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"  # for Plotly
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; "
    f"style-src 'self' {_EMPTY_STYLE_HASH}; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


class DashboardRoutes:
    """Routes requests. Static files hold no secrets, and serving them does not start recording."""

    def __init__(self, recorder: Recorder, settings: dict[str, Any]) -> None:
        self._recorder, self._settings = recorder, settings

    async def handle_request(self, request: web.Request) -> web.StreamResponse:
        section, _, subpath = request.match_info["path"].partition("/")
        if section == "fleet":
            return await self._handle_fleet_report(request, subpath)
        if not self._settings["dashboard.enabled"]:
            raise HttpError(404, "not found")
        if section == "api":
            return await self._handle_api_request(request, subpath.removeprefix("dashboard/"))
        if request.path == "/ui/":  # the page uses relative URLs, to work behind a proxy
            raise web.HTTPFound("../ui")
        return _serve_static_file(subpath or "index.html")

    async def _handle_api_request(self, request: web.Request, name: str) -> web.Response:
        if not (handler := self._recorder.dashboard_api.routes.get((request.method, name))):
            raise HttpError(404, "not found")
        try:
            result = await handler(
                request.query if request.method == "GET" else await read_json_body(request)
            )
        except Fault as fault:
            raise HttpError(400, str(fault)) from None
        return web.json_response(result, headers={"Cache-Control": "no-store"})

    async def _handle_fleet_report(self, request: web.Request, path: str) -> web.Response:
        """Record a report. `fleet.token` is valid only here. Status 200 means it is on disk."""
        if not (self._settings["fleet.enabled"] and path in http_reports.REPORT_PATHS):
            raise HttpError(404, "not found")
        if request.method != "POST":
            raise HttpError(405, "use POST", Allow="POST")
        if not matches_static_token(get_bearer_token(request), self._settings["fleet.token"]):
            error = "cloud_token must be this server's fleet.token"
            raise HttpError(401, error, **{"WWW-Authenticate": "Bearer"})
        body, monitor = await read_json_body(request), self._recorder.monitor
        try:
            http_reports.record_report(monitor.registry, path, body)
        except (Fault, RecursionError) as fault:
            raise HttpError(400, str(fault)) from None
        await monitor.store.commit()
        return build_ok_response()


def _serve_static_file(name: str) -> web.FileResponse:
    if not (path := _list_static_files().get(name)):
        raise HttpError(404, "not found")
    content_type = (
        f"{_CONTENT_TYPES[path.suffix]}; charset=utf-8"
        if path.suffix in _CONTENT_TYPES
        else "image/svg+xml"
    )
    response = web.FileResponse(path, headers=_HEADERS | {"Content-Type": content_type})
    response.enable_compression()
    return response


@functools.cache
def _list_static_files() -> dict[str, Path]:
    """Return the static files by name. plotly.js comes from its package, which is not imported."""
    files = {path.name: path for path in _STATIC_DIRECTORY.iterdir()}
    if (plotly := importlib.util.find_spec("plotly")) and plotly.origin:
        files["plotly.js"] = Path(plotly.origin).parent / "package_data" / "plotly.min.js"
    return files
