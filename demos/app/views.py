"""Results as HTML. Templates escape every value, and pictures go inline, so no result is ever a file."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from shared.data.images import printable
from shared.errors import UserError
from shared.reports.pages import templates

_TEMPLATES = templates("demos.app")


def render(template: str, macro: str, **values: Any) -> str:
    """Call `macro` of `templates/<template>.html`."""
    return printable(str(getattr(_TEMPLATES.get_template(f"{template}.html").module, macro)(**values)))


def placeholder(text: str) -> str:
    return render("parts", "placeholder", text=text)


def problem(error: Exception) -> str:
    return render("parts", "problem", text=str(error))


def friendly[**Inputs](handler: Callable[Inputs, str]) -> Callable[Inputs, str]:
    """Show what the visitor can put right in place of the handler's result."""

    @wraps(handler)
    def guarded(*args: Inputs.args, **kwargs: Inputs.kwargs) -> str:
        try:
            return handler(*args, **kwargs)
        except (UserError, OSError) as error:
            return problem(error)

    return guarded
