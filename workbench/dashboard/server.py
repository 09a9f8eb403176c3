"""Building the app and serving it."""

import gc
import ipaddress
import logging
import os
import signal
import socket
import sys
import threading
import webbrowser
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import Any

import dash
import flask
from plotly.offline import get_plotlyjs_version
from waitress import create_server

from workbench.core.errors import InputError
from workbench.dashboard import layout, routes
from workbench.dashboard.answers import draw
from workbench.dashboard.catalogue import Catalogue
from workbench.dashboard.jobs import Jobs
from workbench.dashboard.page import Page
from workbench.dashboard.pages import every_page
from workbench.dashboard.pages.geometry import stop_umap, warm_umap
from workbench.dashboard.uploads import MAX_UPLOAD_BYTES, share_one_heap

_YEAR_SECONDS = 365 * 24 * 3600
_PACKAGE = Path(__file__).parents[1]
_PAGES = "workbench.pages"
_THREADS = 24
"""A tab has up to three requests open, and most only wait for background work."""
_MAX_REQUEST_BYTES = MAX_UPLOAD_BYTES + 1_000_000
_TYPES = {".js": "text/javascript", ".css": "text/css", ".ico": "image/x-icon"}


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


def _assets() -> Path:
    """The wheel's copy, or the checkout's. Dash would stay silent if there were none."""
    for folder in (_PACKAGE / "assets", _PACKAGE.parent / "assets"):
        if (folder / "workbench.css").exists():
            return folder
    raise InputError("The dashboard's stylesheet is missing; install PFN Workbench again.")


def _refuse_foreign_host() -> Any:
    """Stops another site from reaching this server by pointing its own name at 127.0.0.1."""
    header = flask.request.headers.get("Host", "")
    host = header if header.endswith("]") else header.rsplit(":", 1)[0]
    if is_loopback(host) or host.lower() in filter(
        None, os.environ.get("WORKBENCH_HOSTS", "").lower().split(",")
    ):
        return None
    return flask.Response(
        "This Host is not served; WORKBENCH_HOSTS lists others to allow.",
        403,
        mimetype="text/plain",
    )


def _state_type(response: flask.Response) -> flask.Response:
    """Flask and Dash ask the machine for a file's type, and some Windows registries are wrong."""
    kind = _TYPES.get(PurePosixPath(flask.request.path).suffix)
    if kind and response.status_code < HTTPStatus.BAD_REQUEST:
        response.mimetype = kind
    response.headers["X-Content-Type-Options"] = "nosniff"
    return response


def create_app(
    models: Path | None = None,
    sweeps_root: Path | None = None,
    any_host: bool = False,
    data: Sequence[Path] = (),
) -> dash.Dash:
    catalogue = Catalogue(models, sweeps_root, data)
    pages = every_page(catalogue)
    plotly_address = f"{routes.PREFIX}/plotly-{get_plotlyjs_version()}.js"
    app = dash.Dash(
        __name__,
        use_pages=True,
        pages_folder="",
        assets_folder=str(_assets()),
        title="PFN Workbench",
        meta_tags=[{"name": "plotly", "content": plotly_address}],
        update_title=None,  # type: ignore[arg-type]
        suppress_callback_exceptions=True,
    )
    for page in pages:
        title, lay_out = f"{page.name} · PFN Workbench", partial(_page_layout, page)
        dash.register_page(page.id(), path=page.path, title=title, layout=lay_out)
        layout.bind(app, page)
    title, index = "Analyses · PFN Workbench", layout.index(pages)
    dash.register_page("analyses", path=layout.ANALYSES_PATH, title=title, layout=index)
    by_name = {page.id(): page for page in pages}
    layout.bind_downloads(app, by_name)
    app.layout = layout.shell(pages)
    server: flask.Flask = app.server
    server.config["MAX_CONTENT_LENGTH"] = _MAX_REQUEST_BYTES
    server.config["SEND_FILE_MAX_AGE_DEFAULT"] = _YEAR_SECONDS  # each address has a version
    server.after_request(_state_type)
    server.register_blueprint(routes.blueprint(by_name, Jobs(), catalogue.uploads))
    server.extensions[_PAGES] = pages
    if not any_host:
        server.before_request_funcs.setdefault(None, []).insert(0, _refuse_foreign_host)
    return app


def _page_layout(page: Page, /, **query: Any) -> Any:
    return layout.page_layout(page, query)


def pages_of(app: dash.Dash) -> list[Page]:
    return app.server.extensions[_PAGES]


def warm(app: dash.Dash) -> None:
    """Work out every tab's first example, so that it opens at once."""
    tabs = [page for page in pages_of(app) if page.group]
    views = [(rank, page, view) for page in tabs for rank, view in enumerate(page.views)]
    for _, page, view in sorted(views, key=lambda listed: listed[0]):  # the top of each page first
        draw(page, view, page.settings({}))


def _warm_everything(app: dash.Dash) -> None:
    warm(app)
    with suppress(Exception):  # the server may stop first, and Geometry reports its own errors
        warm_umap().result()
    gc.freeze()  # or each full collection would walk all of that, in the middle of a slider's move
    print("Every page's first example is ready.", flush=True)


def listen(app: dash.Dash, host: str, port: int) -> Any:
    """A waitress server, bound but not yet serving."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise InputError(
            f"Cannot listen on {host} port {port}: {reason}. Choose another with --port."
        ) from None
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    return create_server(
        app.server,
        sockets=[listener],
        threads=_THREADS,
        max_request_body_size=_MAX_REQUEST_BYTES,
        inbuf_overflow=_MAX_REQUEST_BYTES,  # or an upload would pass through a file on disk
    )


def run(
    app: dash.Dash, host: str = "127.0.0.1", port: int = 8050, open_browser: bool = True
) -> None:
    share_one_heap()
    server = listen(app, host, port)
    address = f"http://{f'[{host}]' if ':' in host else host}:{server.effective_port}"
    print(f"PFN Workbench is at {address} (Ctrl+C stops it)", flush=True)
    threading.Thread(target=_warm_everything, args=(app,), daemon=True).start()
    if open_browser:
        threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    server.run()  # returns on Ctrl+C
    stop_umap()
    sys.stdout.flush()
    os._exit(0)  # an orderly exit would abort while a background job is inside torch


def serve(
    host: str,
    port: int,
    open_browser: bool,
    models: Path | None,
    sweeps_root: Path | None,
    data: Sequence[Path],
) -> None:
    run(create_app(models, sweeps_root, not is_loopback(host), data), host, port, open_browser)
