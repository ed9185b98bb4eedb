import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from bridge.config.access import AccessSections
from bridge.errors import TooManyRequests, Unauthenticated
from bridge.server import http
from bridge.server.access import connections as connections_module
from bridge.server.access import guard as guard_module
from bridge.server.access.guard import Guard, TokenBuckets
from tests.server.access.guarded import (
    FORM,
    PASSWORD,
    auth_on,
    basic,
    bearer,
    open_socket,
    socket_status,
    status_of,
    token,
)
from tests.support import eventually


def guard_with(**limits):
    return Guard(AccessSections.model_validate({"auth": auth_on("t"), "limits": limits}))


def test_an_allowance_refills_up_to_its_size_and_remembers_a_bounded_number(monkeypatch):
    now = [0.0]
    buckets = TokenBuckets(2, 10, lambda: now[0])
    assert [buckets.take(account) for account in "aaab"] == [True, True, False, True]
    now[0] = 5
    assert [buckets.take("a") for _ in range(2)] == [True, False]
    now[0] = 1000
    assert [buckets.take("a") for _ in range(3)] == [True, True, False]
    monkeypatch.setattr(guard_module, "_MAX_ACCOUNTS", 2)
    assert [buckets.take(account) for account in "cda"] == [True, True, True]


def test_a_token_listed_twice_has_both_rights():
    entries = [
        {"token": "twice-listed\n", "allow": "read"},
        {"token": "twice-listed", "allow": "publish", "streams": "a[1]"},
    ]
    caller = Guard(AccessSections.model_validate({"auth": {"tokens": entries}})).admit("bearer twice-listed", "here")
    assert [caller.may("read", "b"), caller.may("publish", "a[1]"), caller.may("publish", "b")] == [True, True, False]
    assert "twice-listed" not in repr(caller)


def test_guessing_passwords_is_stopped_without_locking_out_those_who_know_theirs():
    guard, right = guard_with(wrong_passwords_per_minute=2), basic("ada", PASSWORD)["Authorization"]
    for error in (Unauthenticated, Unauthenticated, TooManyRequests):
        with pytest.raises(error):
            guard.admit(basic("ada", "guess")["Authorization"], "there")
    with pytest.raises(TooManyRequests, match="wrong passwords"):
        guard.admit(right, "there")
    assert guard.admit(f"Bearer {token('reader')}", "there").name == "reader"
    assert [guard.admit(right, address).name for address in ("here", "there")] == ["ada", "ada"]


def test_guessing_is_stopped_for_a_user_who_has_logged_in_too():
    """Else the right guess would be the one answer that is not 429."""
    guard, right = guard_with(wrong_passwords_per_minute=2), basic("ada", PASSWORD)["Authorization"]
    assert {guard.admit(right, "there").name for _ in range(5)} == {"ada"}
    guess = basic("ada", "guess")["Authorization"]
    for error, header in ((Unauthenticated, guess), (Unauthenticated, guess), (TooManyRequests, right)):
        with pytest.raises(error):
            guard.admit(header, "there")
    assert guard.admit(right, "here").name == "ada"


def test_a_right_password_is_hashed_once(monkeypatch):
    guard, hashed, matches = guard_with(), [], guard_module.password_matches
    monkeypatch.setattr(guard_module, "password_matches", lambda *given: hashed.append(1) or matches(*given))
    with ThreadPoolExecutor(8) as threads:
        names = set(threads.map(lambda _: guard.admit(basic("ada", PASSWORD)["Authorization"], "here").name, range(50)))
    assert (names, len(hashed)) == ({"ada"}, 1)


def test_a_caller_past_the_request_rate_slows_nobody_else(start_bridge):
    bridge = start_bridge({"auth": auth_on("t"), "limits": {"requests_per_second": 2}})
    refused = eventually(
        lambda: (one := bridge.http.get("/v1/info", headers=bearer("reader"))).status_code == 429 and one
    )
    assert (refused.headers["retry-after"], "limits.requests_per_second" in refused.text) == ("1", True)
    assert status_of(bridge, "GET", "/v1/info", bearer("root")) == 200
    assert {status_of(bridge, "GET", "/readyz", bearer("reader")) for _ in range(10)} == {200}
    eventually(lambda: status_of(bridge, "GET", "/v1/info", bearer("reader")) == 200)


def test_subscriptions_are_limited_and_their_places_come_back(start_bridge, name):
    limits, stream = {"subscriptions": 3, "subscriptions_per_caller": 2}, f"{name}-vault"
    bridge = start_bridge({"auth": auth_on(name), "limits": limits, "streams": [{"name": stream, **FORM}]})
    path = f"/v1/streams/{stream}/subscribe"
    with open_socket(bridge, path, bearer("reader")), bridge.http.stream("GET", path, headers=bearer("reader")):
        assert [status_of(bridge, way, path, bearer("reader")) for way in ("GET", "WS")] == [429, 429]
        with open_socket(bridge, path, bearer("root")):
            assert "`limits.subscriptions`" in bridge.http.get(path, headers=bearer("root")).text
    eventually(lambda: "\nkbridge_subscriptions 0.0" in bridge.http.get("/metrics", headers=bearer("root")).text)
    assert socket_status(bridge, path, bearer("reader")) == 101


def connected(bridge):
    return socket.create_connection(("127.0.0.1", bridge.port), timeout=60)


def all_it_says(connection, sent=b""):
    said = b""
    with suppress(ConnectionError):
        connection.sendall(sent)
        while part := connection.recv(65536):
            said += part
    return said


def test_connections_past_the_limit_may_only_probe(start_bridge, monkeypatch):
    monkeypatch.setattr(connections_module, "_SPARE", 2)
    bridge = start_bridge({"limits": {"connections": 3}})

    def ask(path):
        with connected(bridge) as connection:
            return all_it_says(connection, f"GET {path} HTTP/1.1\r\nConnection: close\r\n\r\n".encode())

    with ExitStack() as held:
        for _ in range(3):
            held.enter_context(connected(bridge))
        eventually(lambda: b"limits.connections" in ask("/v1/info"))
        eventually(lambda: ask("/healthz").startswith(b"HTTP/1.1 200"))
        for _ in range(2):
            held.enter_context(connected(bridge))
        eventually(lambda: ask("/healthz") == b"")
    eventually(lambda: ask("/v1/info").startswith(b"HTTP/1.1 200"))


def test_a_request_that_stalls_or_has_endless_headers_is_dropped(guarded, monkeypatch):
    with connected(guarded) as connection:
        assert not all_it_says(connection, b"GET /healthz HTTP/1.1\r\nLong: " + b"a" * (2 << 20)).startswith(
            b"HTTP/1.1 200"
        )
    monkeypatch.setattr(connections_module, "HEAD_SECONDS", 0.5)
    monkeypatch.setattr(http, "BODY_PAUSE_SECONDS", 0.2)
    post = (
        f"POST /v1/streams/{guarded.vault}/events HTTP/1.1\r\nContent-Length: 9\r\nAuthorization: Bearer {{}}\r\n\r\n["
    )
    expected = {
        "": b"",
        "GET /healthz HTTP/1.1\r\nHo": b"",
        post.format("no"): b"401",
        post.format(token("root")): b"503",
    }
    with open_socket(guarded, f"/v1/streams/{guarded.vault}/subscribe?key=A", bearer("reader")) as older:
        for sent, status in expected.items():
            with connected(guarded) as connection:
                assert all_it_says(connection, sent.encode())[9:12] == status
        assert older.ping().wait(60)


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="only Linux has TCP_USER_TIMEOUT")
def test_a_client_that_takes_none_of_its_answer_loses_its_connection(start_bridge, name, monkeypatch):
    monkeypatch.setattr("bridge.server.app.UNTAKEN_SECONDS", 1)
    bridge = start_bridge({"streams": [{"name": name, **FORM}]})
    bridge.post(name, [{"k": f"{number:0100000}", "v": 1} for number in range(100)]).raise_for_status()
    connections = bridge.servers.http.server_state.connections
    others = set(connections)
    with connected(bridge) as connection:
        (ours,) = eventually(lambda: set(connections) - others)
        connection.sendall(f"GET /v1/streams/{name}/rows HTTP/1.1\r\n\r\n".encode())
        assert connection.recv(12) == b"HTTP/1.1 200"
        eventually(lambda: ours not in connections, timeout=40)
