"""A page on another site cannot use a bridge that its visitor can reach."""

import pytest

from tests.server.access.guarded import bearer, socket_status, status_of


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        *(({"Host": host}, 200) for host in ("localhost:1", "LOCALHOST.", "a.localhost", "127.0.0.1", "[::1]:8080")),
        *(({"Host": host}, 403) for host in ("rebound.test", "localhost.rebound.test", "127.0.0.1.rebound.test", "")),
        ({"Host": "rebound.test:80", "Origin": "http://rebound.test:80"}, 403),
        ({"Host": "localhost:8080", "Origin": "http://localhost:8080"}, 200),
        ({"Host": "localhost:8080", "Origin": "http://localhost:3000"}, 403),
        ({"Origin": "https://other.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
    ],
    ids=str,
)
def test_host_and_origin_are_checked_without_any_configuration(bridge, headers, status):
    assert status_of(bridge, "GET", "/v1/streams", headers) == status
    assert [status_of(bridge, "GET", probe, headers) for probe in ("/healthz", "/readyz")] == [200, 200]


def test_another_sites_form_or_socket_changes_and_learns_nothing(bridge, name):
    bridge.define(name)
    page = {"Origin": "https://other.test", "Content-Type": "text/plain"}
    refused = bridge.http.post(f"/v1/streams/{name}/events", content='{"k": "A", "v": 1}', headers=page)
    assert (refused.status_code, "http.origins" in refused.text, bridge.rows(name)) == (403, True, [])
    path = f"/v1/streams/{name}/subscribe"
    assert [socket_status(bridge, path, origin=origin) for origin in ("https://other.test", bridge.url)] == [403, 101]


def test_listed_hosts_and_origins_are_let_in(guarded):
    assert status_of(guarded, "GET", "/v1/info", bearer("reader") | {"Host": "one.bridge.test:443"}) == 200
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    for origin, is_listed in (("https://app.test", True), ("http://app.test", False)):
        before = guarded.http.options("/v1/streams", headers=asking | {"Origin": origin})
        answer = guarded.http.get("/v1/streams", headers=bearer("reader") | {"Origin": origin})
        for one in (before, answer):
            assert (one.is_success, one.headers.get("access-control-allow-origin") == origin) == (is_listed, is_listed)
    # So that the page can tell its visitor to log in.
    refused = guarded.http.get("/v1/streams", headers={"Origin": "https://app.test"})
    assert (refused.status_code, refused.headers["access-control-allow-origin"]) == (401, "https://app.test")


def test_a_browser_is_asked_for_a_password_unless_a_page_does_the_asking(guarded):
    for headers, schemes in (({}, ["Bearer", "Basic"]), ({"X-Requested-With": "page"}, ["Bearer"])):
        challenges = guarded.http.get("/v1/info", headers=headers).headers.get_list("www-authenticate")
        assert [challenge.split()[0] for challenge in challenges] == schemes
