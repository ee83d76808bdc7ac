import http.client
import socket
import threading
from types import SimpleNamespace

import pytest
from support import clouds, wait_until
from support.clouds import CUT, DROP, HANG

from hotscope.preemption import (
    PreemptionGuard,
    _aws,
    _gcp,
    _metadata,
    on_gcp,
    support_on_demand_checkpoint_callback,
)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(_metadata, "RETRY_SECONDS", 0.01)
    monkeypatch.setattr(_aws, "POLL_SECONDS", 0.01)
    yield
    wait_until(lambda: not watcher_threads())


@pytest.fixture
def aws(monkeypatch):
    service = clouds.Aws()
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", f"http://{service.host}/")
    yield service
    service.close()


def guard_on(cloud):
    return PreemptionGuard(lambda step: None, cloud=cloud, exit_code=None)


def await_notice(guard):
    wait_until(lambda: guard.step(0))


def watcher_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("hotscope:")]


def test_only_a_200_from_google_means_gcp(google, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    google.faults = [404, 500, DROP]
    assert [on_gcp() for _ in range(4)] == [False, False, False, True]
    google.headers = {}
    assert on_gcp() is False


def test_a_time_out_is_not_remembered(google, monkeypatch):
    google.faults = [HANG]
    with monkeypatch.context() as patch:
        patch.setattr(_metadata, "TIMEOUT_SECONDS", 0.05)
        assert on_gcp() is False
    assert on_gcp() is True


def test_nothing_waits_on_a_slow_resolver(google, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(_metadata, "TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args: release.wait(60) and [])
    with guard_on("gcp") as guard:
        assert (on_gcp(), guard.step(0)) == (False, False)
        monkeypatch.setattr(_metadata, "TIMEOUT_SECONDS", 120)
    assert len(watcher_threads()) == 3
    release.set()
    wait_until(lambda: not watcher_threads())


def test_nothing_is_asked_unless_it_is_needed(google, aws, monkeypatch):
    with PreemptionGuard(print) as guard:
        guard.step(0)
    assert support_on_demand_checkpoint_callback(object()) is False
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "True")
    for cloud in ("auto", "aws"):
        with guard_on(cloud):
            assert (on_gcp(), watcher_threads()) == (False, [])
    assert google.requests == aws.requests == []


@pytest.mark.parametrize("word", ["yes", "y", "on", "t"])
def test_a_cloud_is_watched_again_once_its_switch_is_unset(google, aws, monkeypatch, word):
    google.set("preempted", "TRUE")
    aws.action = "stop"
    for switch, cloud in [("NO_GCE_CHECK", _gcp), ("AWS_EC2_METADATA_DISABLED", _aws)]:
        monkeypatch.setenv(switch, word)
        assert cloud.detect_locally() is False
    for switch in ("NO_GCE_CHECK", "AWS_EC2_METADATA_DISABLED"):
        with monkeypatch.context() as patch:
            patch.delenv(switch)
            with guard_on("auto") as guard:
                await_notice(guard)
    with guard_on("gcp") as guard:  # NO_GCE_CHECK does not apply to this.
        await_notice(guard)


@pytest.mark.parametrize(
    ("fields", "watchers"),
    [
        ({"product_name": "Google Compute Engine", "sys_vendor": "Google"}, 2),
        ({"product_name": "m5.large", "sys_vendor": "Amazon EC2"}, 1),
        ({"product_name": "HVM domU", "sys_vendor": "Xen", "bios_version": "4.2.amazon"}, 1),
        ({"product_name": "Laptop", "sys_vendor": "Someone"}, 0),
        ({}, 3),
    ],
)
def test_the_firmware_tells_the_platform(google, monkeypatch, tmp_path, fields, watchers):
    monkeypatch.setattr(_metadata, "DEFAULT_ADDRESS", google.host)
    monkeypatch.setattr(_metadata, "DMI_FOLDER", tmp_path)
    for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP", "AWS_EC2_METADATA_SERVICE_ENDPOINT"):
        monkeypatch.delenv(name)
    for name, text in fields.items():
        (tmp_path / name).write_text(text + "\n")
    assert (on_gcp(), len(google.requests)) == (watchers >= 2, 0 if fields else 1)
    with guard_on("auto"):
        assert len(watcher_threads()) == watchers


def test_where_the_service_is(monkeypatch):
    assert _metadata.endpoint("NOT_SET") == ("http", "169.254.169.254", None)
    monkeypatch.setenv("SECOND", " http://[::1]:80/ ")
    assert _metadata.endpoint("NOT_SET", "SECOND") == ("http", "::1", 80)
    for text in ("127.0.0.1:port", "ftp://127.0.0.1", "127.0.0.1/path", "http://"):
        monkeypatch.setenv("SECOND", text)
        with pytest.raises(ValueError, match="SECOND"):
            _metadata.endpoint("SECOND")


@pytest.mark.parametrize(
    ("key", "value"),
    [("preempted", "TRUE"), ("maintenance-event", "TERMINATE_ON_HOST_MAINTENANCE")],
)
@pytest.mark.parametrize("cloud", ["gcp", "auto"])
def test_googles_notices_are_seen_by_long_polling(google, caplog, cloud, key, value):
    with guard_on(cloud) as guard:
        google.set("maintenance-event", "MIGRATE_ON_HOST_MAINTENANCE")
        for etag in ("MIGRATE_ON_HOST_MAINTENANCE", "FALSE"):
            wait_until(lambda etag=etag: any(f"last_etag={etag}" in p for _, p in google.requests))
        assert guard.step(0) is False
        assert len(google.requests) <= 5
        google.set(key, value)
        await_notice(guard)
    assert f"instance/{key} is {value}" in caplog.text
    wait_until(lambda: not watcher_threads())


def test_a_watcher_survives_errors_and_time_outs(google, aws, monkeypatch):
    monkeypatch.setattr(_metadata, "TIMEOUT_SECONDS", 0.2)
    google.set("preempted", "TRUE")
    aws.action = "terminate"
    for cloud, service in [("gcp", google), ("aws", aws)]:
        service.faults = [503, HANG, 500, DROP] * 2
        with guard_on(cloud) as guard:
            await_notice(guard)
        assert len(service.requests) > 4


def test_an_impostors_answer_is_no_notice(google):
    google.headers = {}
    google.set("preempted", "TRUE")
    with guard_on("gcp") as guard:
        wait_until(lambda: len(google.requests) > 6)
        assert guard.step(0) is False


def test_an_expired_aws_token_is_refreshed(aws, caplog):
    with guard_on("aws") as guard:
        wait_until(lambda: aws.tokens_sent.count("first") > 2)
        assert guard.step(0) is False
        aws.token, aws.action = "second", "stop"
        await_notice(guard)
    assert aws.requests.count(("PUT", "/latest/api/token")) == 2
    assert "stop at 2030-01-01" in caplog.text


@pytest.mark.parametrize("status", [400, 403, 404, 405, 500, 502, 503])
def test_aws_is_asked_without_a_token_where_it_gives_none(aws, status):
    aws.token_status, aws.action = status, "hibernate"
    with guard_on("aws") as guard:
        await_notice(guard)
    assert aws.tokens_sent == [None]


def test_aws_is_asked_without_a_token_when_that_request_times_out(aws, monkeypatch):
    monkeypatch.setattr(_metadata, "TIMEOUT_SECONDS", 0.5)
    aws.faults, aws.token_status, aws.action = [HANG], 500, "stop"
    with guard_on("aws") as guard:
        await_notice(guard)
    assert aws.tokens_sent[-1] is None


@pytest.mark.parametrize("fault", [DROP, CUT])
def test_aws_is_asked_without_a_token_when_that_request_is_hung_up_on(aws, fault):
    aws.faults, aws.token_status, aws.action = [fault], 500, "stop"
    (watcher,) = _aws.watchers()
    assert watcher.poll().startswith("stop") and aws.tokens_sent == [None]


def test_a_token_is_asked_for_again_once_aws_wants_one(aws):
    aws.token_status = 502
    (watcher,) = _aws.watchers()
    assert watcher.poll() is None
    aws.token_status, aws.action = 200, "stop"
    assert watcher.poll().startswith("stop") and aws.tokens_sent[-2:] == [None, "first"]


def pauses_until_notice(watcher, give_notice):
    """Run a watcher with no real waits, and give notice in its eighth."""
    pauses, notices = [], []

    def wait(seconds):
        pauses.append(seconds)
        if len(pauses) == 8:
            give_notice()

    watcher.client.closed = SimpleNamespace(wait=wait, is_set=lambda: len(pauses) > 20)
    watcher.start(notices.append)
    watcher.join(60)
    assert len(notices) == 1
    return pauses


def test_a_key_that_google_hides_is_asked_for_less_often_but_in_time(google, monkeypatch):
    monkeypatch.setattr(_metadata, "RETRY_SECONDS", 1)
    del google.values["preempted"]
    pauses = pauses_until_notice(_gcp.watchers()[0], lambda: google.set("preempted", "TRUE"))
    assert pauses == [1, 2, 4, 8, 15, 15, 15, 15]


@pytest.mark.parametrize(
    ("token_status", "instance_id", "expected"),
    [(200, None, [5] * 8), (404, "i-1", [5] * 8), (404, None, [5, 4, 5, 8, 5, 16, 5, 25])],
)
def test_only_a_service_that_is_not_awss_is_asked_less_often(
    aws, monkeypatch, token_status, instance_id, expected
):
    monkeypatch.setattr(_metadata, "RETRY_SECONDS", 4)
    monkeypatch.setattr(_aws, "POLL_SECONDS", 5)
    aws.token_status, aws.instance_id = token_status, instance_id
    pauses = pauses_until_notice(*_aws.watchers(), lambda: setattr(aws, "action", "stop"))
    assert pauses == expected


def test_awss_endpoint_mode_picks_the_default_address(aws, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "IPv6")
    assert _aws.endpoint().host == "127.0.0.1"
    with monkeypatch.context() as patch:
        patch.delenv("AWS_EC2_METADATA_SERVICE_ENDPOINT")
        assert _aws.endpoint() == ("http", "fd00:ec2::254", None)
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "v6")
    with pytest.raises(ValueError, match="ENDPOINT_MODE must be IPv4 or IPv6"):
        _aws.endpoint()


def test_a_restart_under_a_standing_notice_trains_on_and_then_saves(google, monkeypatch, caplog):
    clock = [0]
    monkeypatch.setattr(_gcp._MaintenanceWatcher, "_act_at", None)
    monkeypatch.setattr(_gcp, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    google.set("maintenance-event", "TERMINATE_ON_HOST_MAINTENANCE")
    with guard_on("gcp") as guard:
        wait_until(lambda: len(google.requests) > 8)
        assert guard.step(0) is False and "saving in 300 s" in caplog.text
    clock[0] = 300
    with guard_on("gcp") as guard:
        await_notice(guard)


def test_an_answer_that_is_cut_off_does_not_end_a_standing_notice(google, monkeypatch):
    monkeypatch.setattr(_gcp._MaintenanceWatcher, "_act_at", None)
    google.set("maintenance-event", "TERMINATE_ON_HOST_MAINTENANCE")
    google.faults = [CUT]
    _, watcher = _gcp.watchers()
    with pytest.raises(http.client.IncompleteRead):
        watcher.poll()
    assert watcher.poll() is None
