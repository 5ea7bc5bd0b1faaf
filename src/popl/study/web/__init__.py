"""`popl ask --web`: the respondents' and the organiser's pages, and their server. Needs the web extra."""

from popl.study.web._app import create_app
from popl.study.web._limits import Limits
from popl.study.web._serve import serve

__all__ = ["Limits", "create_app", "serve"]
