"""Who did what."""

from typing import get_args

from jobgate.console.page_request import PageRequest
from jobgate.protocol.activity import Action

_ACTIONS = get_args(Action)
_SHOWN = 50


def show(request: PageRequest) -> str:
    action = request.choice("action", _ACTIONS)
    page = request.from_operator(
        lambda: request.client.activity_page(
            request.text("job") or None,
            run=request.text("run") or None,
            user=request.text("by") or None,
            actions=[action] if action else [],
            limit=_SHOWN,
            page=request.text("page") or None,
            all_namespaces=request.all_namespaces,
        )
    )
    return request.render("activity.html", page=page, actions=_ACTIONS)
