"""Where the service is and how it is reached: the URL, its region, the proxy and trusted roots."""

import ipaddress
import os
import re
import ssl
import urllib.request
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import httpx

from agent_memory_fuse.model.errors import ConfigError

_ALIBABA_HOST = re.compile(
    r"[^.]+\.(?P<region>[a-z]+(?:-[a-z0-9]+)+)"
    r"\.(?:ots|ots-internal|tablestore|vpc\.ots|vpc\.tablestore)\.aliyuncs\.com\.?"
)
# Where distributions keep their authorities. OpenSSL knows only the place of the one that built it,
# and the bundle takes that OpenSSL to others.
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu, Alpine, Arch
    "/etc/pki/tls/certs/ca-bundle.crt",  # Alibaba Cloud Linux, Red Hat
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  # Fedora
    "/etc/ssl/ca-bundle.pem",  # SUSE
    "/etc/ssl/cert.pem",
)
_SYSTEM_FOLDERS = ("/etc/ssl/certs", "/etc/pki/tls/certs")


@dataclass(frozen=True, slots=True)
class Route:
    """The way to an endpoint. `description` names it in messages, and holds no password."""

    tls: ssl.SSLContext
    proxy: httpx.Proxy | None
    description: str


def parse_endpoint(text: str) -> httpx.URL:
    """Raises ConfigError, which does not quote the text: a URL can hold a password."""
    url = _web_url(text.strip())
    if url is None:
        raise ConfigError(
            "the endpoint must be a URL like https://INSTANCE.REGION.ots.aliyuncs.com"
        )
    if url.userinfo or url.query or url.fragment:
        raise ConfigError("the endpoint must not have a user name, password, query or fragment")
    return url


def region_of(url: httpx.URL) -> str | None:
    match = _ALIBABA_HOST.fullmatch(url.host)
    return match["region"] if match else None


def find_route(url: httpx.URL, *, allow_insecure_http: bool) -> Route:
    """Apply the endpoint rules and the environment's settings, or raise ConfigError."""
    if url.scheme == "http" and not (allow_insecure_http or _is_loopback(url.host)):
        raise ConfigError(
            "plain HTTP is allowed only to localhost or a loopback address such as 127.0.0.1; "
            "use an https:// endpoint, or pass --allow-insecure-http"
        )
    # Loading the roots is slow, so plain HTTP gets a context that trusts nobody.
    tls = _trusted_roots() if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    description = url.netloc.decode()
    if (setting := _proxy_setting(url)) is None:
        return Route(tls, None, description)
    variable, value = setting
    proxy_url = _web_url(value if "://" in value else f"http://{value}")
    if proxy_url is None:
        raise ConfigError(
            f"the proxy setting {variable} is unusable: it must be an http:// or https:// URL; "
            f"correct it, or add {url.host} to NO_PROXY"
        )
    proxy_tls = _trusted_roots() if proxy_url.scheme == "https" else None
    description += f" through the proxy {proxy_url.netloc.decode()} (set by {variable})"
    return Route(tls, httpx.Proxy(proxy_url, ssl_context=proxy_tls), description)


def _web_url(text: str) -> httpx.URL | None:
    try:
        url = httpx.URL(text)
        url.raw_host.decode().encode("idna")  # The resolver's rule for the length of labels.
        has_host = bool(url.host) and "%" not in url.host
    except (httpx.InvalidURL, UnicodeError):
        return None
    has_port = url.port is None or 0 < url.port < 2**16
    return url if url.scheme in ("http", "https") and has_host and has_port else None


def _is_loopback(host: str) -> bool:
    return host == "localhost" or _is_in(host, "127.0.0.0/8") or _is_in(host, "::1")


def _is_in(host: str, network: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(network.strip(), strict=False)
    except ValueError:
        return False


def _proxy_setting(url: httpx.URL) -> tuple[str, str] | None:
    """The variable that applies to `url`, and its value.

    httpx can read these itself, but fails on ordinary NO_PROXY entries such as `fe11::/16`.
    """
    settings = urllib.request.getproxies()
    exempt = [entry.strip() for entry in settings.get("no", "").split(",")]
    if (
        _is_loopback(url.host)
        or any(entry == "*" or _is_in(url.host, entry) for entry in exempt)
        or any(entry.startswith("*.") and url.host.endswith(entry[1:]) for entry in exempt)
        or urllib.request.proxy_bypass(url.netloc.decode())
    ):
        return None
    for scheme in (url.scheme, "all"):
        if value := settings.get(scheme, "").strip():
            variable = f"{scheme}_proxy"
            return variable if variable in os.environ else variable.upper(), value
    return None


def _trusted_roots() -> ssl.SSLContext:
    """The authorities that the variables name, or else certifi's and the system's."""
    try:
        context = httpx.create_ssl_context()
    except OSError as error:
        raise ConfigError(
            f"cannot load certificates from SSL_CERT_FILE ({error.strerror}); "
            "it must name a readable PEM file"
        ) from None
    files = _files_in(os.environ.get("SSL_CERT_DIR", "").split(os.pathsep))
    if not (os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")):
        files = [*filter(os.path.isfile, _SYSTEM_BUNDLES)][:1] + _files_in(_SYSTEM_FOLDERS)
    loaded = b""  # Parsing is slow, and most of a folder repeats its bundle.
    for file in files:
        with suppress(OSError):  # unreadable, or no certificate
            if (text := Path(file).read_bytes().strip()) not in loaded:
                context.load_verify_locations(file)
                loaded += text
    return context


def _files_in(folders: Iterable[str]) -> list[str]:
    """Largest first. As in Go any name will do, where OpenSSL wants a hash."""
    files = (str(path) for folder in folders if folder for path in Path(folder).glob("*"))
    return sorted(filter(os.path.isfile, files), key=os.path.getsize, reverse=True)
