"""A configuration with `auth`, and ways to call a bridge that has it."""

import base64
from contextlib import closing
from types import SimpleNamespace

from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from bridge.config.passwords import password_hash
from bridge.plugin import Batch, Emitter, Publisher, hookimpl

PASSWORD = "correct h\u00f6rse: battery"
FORM = {"key": "k", "fields": {"k": "string", "v": "long"}}


class Hook(Publisher):
    """Answers with the names of the headers that it was given."""

    @classmethod
    def paths(cls, config):
        return ["/hook"]

    def read(self, after):
        while self.wait(0):
            requests = self.requests(timeout=0.1)
            yield Batch([])
            for request in requests:
                request.answer(200, " ".join(request.headers).encode())


class Nowhere(Emitter):
    def emit(self, batch):
        pass


PLUGINS = SimpleNamespace(
    bridge_publishers=hookimpl(lambda: {"hook": Hook}), bridge_emitters=hookimpl(lambda: {"nowhere": Nowhere})
)


def token(who):
    return f"token-of-the-{who}"


def bearer(who):
    return {"Authorization": f"Bearer {token(who)}"} if who else {}


def basic(user, password):
    return {"Authorization": f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"}


def auth_on(prefix):
    """Rights on the streams PREFIX-vault*. The stranger has all rights, but on PREFIX-yard* only."""
    vault = [f"{prefix}-vault*"]
    return {
        "tokens": [
            {"name": "root", "token": token("root"), "allow": ["admin"]},
            {"name": "admin", "token": token("admin"), "allow": ["admin"], "streams": vault},
            {"name": "reader", "token": token("reader"), "allow": ["read"], "streams": vault},
            {"name": "publisher", "token": token("publisher"), "allow": ["publish"], "streams": vault},
            {"name": "both", "token": token("both"), "allow": ["read", "publish"]},
            {"name": "stranger", "token": token("stranger"), "allow": ["admin"], "streams": [f"{prefix}-yard*"]},
        ],
        "users": [{"name": "ada", "password_hash": password_hash(PASSWORD, 10), "allow": ["read"], "streams": vault}],
    }


def open_socket(bridge, path, headers=None, **options):
    return connect(bridge.url.replace("http", "ws", 1) + path, additional_headers=headers, proxy=None, **options)


def socket_status(bridge, path, headers=None, **options):
    try:
        with open_socket(bridge, path, headers, **options):
            return 101
    except InvalidStatus as refusal:
        return refusal.response.status_code


def status_of(bridge, method, path, headers=None):
    """Without waiting for the end of an answer that has none."""
    if method == "WS":
        return socket_status(bridge, path, headers)
    request = bridge.http.build_request(method, path, headers=headers)
    with closing(bridge.http.send(request, stream=True)) as response:
        return response.status_code
