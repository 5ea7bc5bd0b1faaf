"""`popl serve`: a model's rewards over HTTP. Needs the web extra."""

from popl.server._app import create_app
from popl.server._protocols import ServerLimits
from popl.server._serve import read_api_key, serve_rewards

__all__ = ["ServerLimits", "create_app", "read_api_key", "serve_rewards"]
