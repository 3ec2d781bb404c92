"""The rules that are applied before anything is sent."""

import os
import ssl

import pytest
import trustme

from agent_memory_fuse.client.http import endpoint as endpoint_module
from agent_memory_fuse.client.http.endpoint import find_route, parse_endpoint, region_of
from agent_memory_fuse.model.errors import ConfigError
from tests.client.scripted import connected, keyring_of


@pytest.fixture(autouse=True)
def _no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def route(endpoint, *, allow_insecure_http=True):
    return find_route(parse_endpoint(endpoint), allow_insecure_http=allow_insecure_http)


@pytest.mark.parametrize(
    ("endpoint", "region"),
    [
        ("https://mine.cn-hangzhou.ots.aliyuncs.com", "cn-hangzhou"),
        (" HTTPS://Mine.AP-Southeast-1.OTS.aliyuncs.com:443/\r\n", "ap-southeast-1"),
        ("https://mine.cn-beijing.ots-internal.aliyuncs.com", "cn-beijing"),
        ("https://mine.cn-beijing.vpc.tablestore.aliyuncs.com", "cn-beijing"),
        ("https://mine.cn-beijing.ots.aliyuncs.com.invalid", None),
        ("https://127.0.0.1:8443", None),
    ],
)
def test_the_region_comes_from_an_alibaba_host_name(endpoint, region):
    assert region_of(parse_endpoint(endpoint)) == region


@pytest.mark.parametrize(
    "endpoint",
    [
        "",
        "service.invalid",
        "ftp://service.invalid",
        "https://",
        "https://a b.invalid",
        "https://a..invalid",
        "https://service.invalid:hunter2",
        "https://service.invalid:70000",
        "https://me:hunter2@service.invalid",
        "https://service.invalid?key=hunter2",
    ],
)
def test_an_unusable_endpoint_is_refused_without_being_quoted(endpoint):
    with pytest.raises(ConfigError, match="endpoint") as caught:
        parse_endpoint(endpoint)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("host", ["127.0.0.1", "127.8.9.1", "[::1]", "localhost", "LocalHost"])
def test_plain_http_is_allowed_to_loopback_which_has_no_proxy(host, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "http://proxy.invalid")
    assert route(f"http://{host}:1", allow_insecure_http=False).proxy is None


@pytest.mark.parametrize("host", ["localhost.invalid", "192.0.2.1", "127.0.0.1.invalid"])
def test_plain_http_elsewhere_needs_the_flag(host):
    with pytest.raises(ConfigError, match="--allow-insecure-http"):
        route(f"http://{host}", allow_insecure_http=False)
    assert route(f"http://{host}").description == host


async def test_an_api_key_never_goes_over_plain_http():
    settings = {"endpoint": "http://127.0.0.1:1", "allow_insecure_http": True}
    with pytest.raises(ConfigError, match="API key"):
        await connected(**settings).__aenter__()
    keyring = keyring_of("aksk:id:secret")
    async with connected(keyring=keyring, **settings):
        with pytest.raises(ConfigError, match="API key"):
            keyring.rotate(b"apikey:key")


@pytest.mark.parametrize(
    "setting", [{"instance": "a\r\nx: 1"}, {"instance": ""}, {"region": "杭州"}, {"session": " "}]
)
async def test_a_name_that_cannot_be_sent_is_refused(setting):
    with pytest.raises(ConfigError, match=next(iter(setting))):
        await connected(**setting).__aenter__()


@pytest.mark.parametrize(
    ("host", "no_proxy", "proxied"),
    [
        ("a.service.invalid", "", True),
        ("a.service.invalid", "fe11::/16,10.0.0.0/8,vice.invalid", True),
        ("a.service.invalid", "fe11::/16, Service.invalid", False),
        ("a.service.invalid", "*.service.invalid", False),
        ("a.service.invalid", "other,*", False),
        ("192.0.2.1", "192.0.2.0/24", False),
        ("localhost", "", False),
    ],
)
def test_proxy_variables_are_honoured(host, no_proxy, proxied, monkeypatch):
    monkeypatch.setenv("http_proxy", "me:hunter2@proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    found = route(f"http://{host}")
    assert (found.proxy is not None) == proxied
    assert ("proxy.invalid:3128 (set by http_proxy)" in found.description) == proxied
    assert "hunter2" not in found.description


@pytest.mark.parametrize("value", ["socks5://me:hunter2@proxy.invalid", "http://[", "http://:1"])
def test_an_unusable_proxy_setting_is_named(value, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", value)
    with pytest.raises(ConfigError, match="ALL_PROXY is unusable") as caught:
        route("http://service.invalid")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("name", ["absent", "garbage"])
def test_an_unusable_certificate_file_is_named(name, tmp_path, monkeypatch):
    (tmp_path / "garbage").write_text("no certificate")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / name))
    with pytest.raises(ConfigError, match="SSL_CERT_FILE"):
        route("https://service.invalid")


@pytest.mark.parametrize("place", ["bundle.crt", "certs/company.pem"])
def test_the_systems_authorities_are_trusted_unless_a_variable_names_others(
    place, tmp_path, monkeypatch
):
    def trusted():
        return set(route("https://service.invalid").tls.get_ca_certs(binary_form=True))

    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    bundles = [tmp_path / "absent.crt", tmp_path / "bundle.crt"]
    monkeypatch.setattr(endpoint_module, "_SYSTEM_BUNDLES", bundles)
    monkeypatch.setattr(endpoint_module, "_SYSTEM_FOLDERS", [tmp_path / "certs"])
    public = trusted()
    (tmp_path / "certs").mkdir()
    (tmp_path / "certs/README").write_text("no certificate")
    trustme.CA().cert_pem.write_to_path(tmp_path / place)
    everyone = trusted()
    assert len(everyone) - 1 == len(everyone & public) == len(public) > 0

    trustme.CA().cert_pem.write_to_path(tmp_path / "only.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "only.pem"))
    assert len(trusted()) == len(trusted() - everyone) == 1


def test_a_folder_of_authorities_needs_no_hashed_names_and_may_hold_links(tmp_path, monkeypatch):
    def trusted():
        return set(route("https://service.invalid").tls.get_ca_certs(binary_form=True))

    def authority(name):
        (made := trustme.CA().cert_pem).write_to_path(tmp_path / name)
        return ssl.PEM_cert_to_DER_cert(made.bytes().decode())

    (folder := tmp_path / "certs").mkdir()
    plain, linked, named = map(authority, ["certs/plain.pem", "elsewhere.pem", "named.pem"])
    (folder / "link.pem").symlink_to(tmp_path / "elsewhere.pem")
    (folder / "broken.pem").symlink_to(tmp_path / "absent")
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)
    with monkeypatch.context() as system:
        system.setattr(endpoint_module, "_SYSTEM_FOLDERS", [folder])
        assert trusted() > {plain, linked}
    monkeypatch.setenv("SSL_CERT_DIR", f"{tmp_path}/absent:{folder}")
    assert trusted() == {plain, linked}
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "named.pem"))
    assert trusted() == {plain, linked, named}
