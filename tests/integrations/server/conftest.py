import json
from contextlib import closing
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest


@pytest.fixture(scope="session")
def send_request():
    def send(url, body=None, **headers):
        """A POST if there is a `body`, which is encoded as JSON if it is a dict."""
        parts = urlsplit(url)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        with closing(HTTPConnection(parts.netloc, timeout=60)) as connection:
            content = json.dumps(body) if isinstance(body, dict) else body
            connection.request("GET" if body is None else "POST", f"{parts.path}?{parts.query}", content, headers)
            response = connection.getresponse()
            return SimpleNamespace(status=response.status, headers=response.headers, body=json.load(response))

    return send
