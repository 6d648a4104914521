"""This module holds the Flask app behind the review page.

Other programs and web pages on the machine can reach a local port. So every address holds a secret,
a request must name this machine as its host, and a change must come from the page's own origin.
"""

import threading
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from flask import Flask, Response, abort, request, send_from_directory
from pydantic import BaseModel, Field, ValidationError

from proxy_audit.errors import AuditError
from proxy_audit.reviewing.desk import Desk, Leases, Question
from proxy_audit.reviewing.exhibits import exhibit_of, film_of

_PAGE_FOLDER = Path(__file__).with_name("page")
_LARGEST_REQUEST = 64_000
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _Action(BaseModel):
    kind: Literal["answer", "undo"]
    question: str
    given: str | float | None = None


class _Turn(BaseModel):
    """A page sends this whenever it has something to tell, and every few seconds otherwise."""

    tab: str = Field(max_length=64)
    actions: list[_Action]
    showing: list[str]
    """The page would like to go on with these questions, in this order."""


def make_app(desk: Desk, secret: str, on_change: Callable[[], None]) -> Flask:
    """Return the app that serves a desk's page under the path `secret`.

    `on_change` is called after each answer and each undo.
    """
    app = Flask(__name__, static_folder=None)
    app.config.update(TRUSTED_HOSTS=["localhost", "127.0.0.1"], MAX_CONTENT_LENGTH=_LARGEST_REQUEST)
    leases = Leases(desk)
    lock = threading.Lock()

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.get(f"/{secret}/", defaults={"name": "review.html"})
    @app.get(f"/{secret}/page/<name>")
    def page(name: str) -> Response:
        return send_from_directory(_PAGE_FOLDER, name)

    @app.get(f"/{secret}/films/<name>/<int:side>.gif")
    def film(name: str, side: int) -> Response:
        with lock:
            question = desk.question(name)
        if question is None or side >= len(question.episodes):
            abort(404)
        gif = film_of(desk.folder, question.episodes[side])
        return Response(
            gif, mimetype="image/gif", headers={"Cache-Control": "private, max-age=600"}
        )

    @app.post(f"/{secret}/turn")
    def take_turn() -> dict[str, Any]:
        if request.origin != request.host_url.rstrip("/"):
            abort(403)
        try:
            turn = _Turn.model_validate(request.get_json())
        except ValidationError:
            abort(400)
        with lock:
            refusals = [text for each in turn.actions if (text := act(each))]
            questions = leases.questions_for(turn.tab, turn.showing)
            progress = desk.progress()
        return {"questions": list(map(shown, questions)), "refusals": refusals, **asdict(progress)}

    @app.errorhandler(AuditError)
    @app.errorhandler(OSError)
    def cannot_go_on(error: Exception) -> tuple[dict[str, str], int]:
        """Tell the page what is wrong, such as a full disk. It then sends its answers again."""
        return {"problem": str(error)}, 503

    def act(action: _Action) -> str | None:
        """Carry an action out, and return why it was refused if it was."""
        question = desk.question(action.question)
        if question is None:
            return "That question is no longer part of the run, so its answer was not stored."
        try:
            if action.kind == "undo":
                desk.undo(question)
            else:
                desk.answer(question, action.given)
        except AuditError as error:
            return str(error)
        on_change()
        return None

    def shown(question: Question) -> dict[str, Any]:
        sides = [exhibit_of(desk.folder, episode) for episode in question.episodes]
        return {"id": question.id, "sides": sides, "draft": question.draft}

    return app
