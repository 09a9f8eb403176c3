"""The requests of a page's script. Dash lays out the page, runs its controls and saves files.

Each takes JSON or raw bytes and nothing else, which a form on another site cannot send.
"""

from collections.abc import Callable, Mapping
from importlib.resources import files
from typing import Any

import flask
from pydantic import BaseModel, Field, ValidationError
from werkzeug.exceptions import HTTPException

from workbench.core.errors import InputError
from workbench.dashboard import answers
from workbench.dashboard.controls import Button, Settings
from workbench.dashboard.jobs import Jobs, describe
from workbench.dashboard.page import Click, Page, View
from workbench.dashboard.uploads import Uploads

PREFIX = "/_workbench"
_OUT_OF_DATE = "The server does not know this request; reload the page."


class _Request(BaseModel):
    tab: str = Field("", max_length=64)
    values: dict[str, Any] = {}
    views: list[str] = []
    """Those to answer, or to cancel."""
    controls: bool = False
    """Whether the controls are to be answered too."""
    view: str = ""
    name: str = ""
    """Of a button."""
    click: Click | None = None


def _known(found: Any) -> Any:
    if not found:
        raise InputError(_OUT_OF_DATE)
    return found


def _view(page: Page, key: str) -> View:
    return _known(next((view for view in page.views if view.key == key), None))


def _json(answer: Any, status: int = 200) -> flask.Response:
    return flask.Response(answers.to_json(answer), status, mimetype="application/json")


def _button(page: Page, settings: Settings, key: str) -> Button | None:
    """None if it was the status's button, and the status has moved on."""
    status = page.status and page.status(settings)
    buttons = [*page.sidebar, status and status.button]
    return next((item for item in buttons if isinstance(item, Button) and item.key == key), None)


def blueprint(pages: Mapping[str, Page], jobs: Jobs, uploads: Uploads) -> flask.Blueprint:
    routes = flask.Blueprint("workbench", __name__, url_prefix=PREFIX)

    def of_a_page(handle: Callable[[Page, Settings, _Request], flask.Response]) -> None:
        def route(name: str) -> flask.Response:
            page: Page = _known(pages.get(name))
            try:
                request = _Request.model_validate(flask.request.get_json())
            except ValidationError:
                raise InputError(_OUT_OF_DATE) from None
            try:
                return handle(page, page.settings(request.values), request)
            except InputError as error:
                raise InputError(page.worded(error)) from None

        action = handle.__name__
        routes.add_url_rule(f"/<name>/{action}", action, route, methods=["POST"])

    @of_a_page
    def update(page: Page, settings: Settings, request: _Request) -> flask.Response:
        asked = [_view(page, key) for key in dict.fromkeys(request.views)]
        answer = {}
        if request.controls:  # first, so that no view is older than the status
            answer["controls"] = answers.answer_controls(page, settings)
        answer["views"] = answers.answer_views(page, settings, asked, request.tab, jobs)
        return _json(answer)

    @of_a_page
    def cancel(page: Page, settings: Settings, request: _Request) -> flask.Response:
        for key in request.views:
            jobs.leave((request.tab, key))
        return _json({})

    @of_a_page
    def click(page: Page, settings: Settings, request: _Request) -> flask.Response:
        on_click = _known(_view(page, request.view).on_click)
        return _json(on_click(_known(request.click), settings))

    @of_a_page
    def press(page: Page, settings: Settings, request: _Request) -> flask.Response:
        button = _button(page, settings, request.name)
        return _json(button.action(settings) if button else {})

    @routes.post("/ping")
    def ping() -> flask.Response:
        return _json({})

    @routes.post("/upload")
    def upload() -> flask.Response:
        _known(flask.request.mimetype == "application/octet-stream")
        name, content = flask.request.args.get("name", ""), flask.request.get_data(cache=False)
        return _json(uploads.receive(name, content, flask.request.headers.get("X-Open", "")))

    @routes.get("/plotly-<version>.js")
    def plotly(version: str) -> flask.Response:
        script = files("plotly") / "package_data" / "plotly.min.js"
        return flask.send_file(str(script))

    @routes.errorhandler(Exception)
    def explain(error: Exception) -> flask.Response:
        if isinstance(error, HTTPException):
            return _json({"refusal": error.description}, error.code or 400)
        # The request was understood and this is its answer, so the browser logs no error.
        return _json({"refusal": describe(error)}, 200 if isinstance(error, InputError) else 500)

    return routes
