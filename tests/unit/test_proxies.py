from ipaddress import IPv4Address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuquota.cluster.login.proxies import proxy_for
from gpuquota.model.errors import InputError

PROXY = "http://proxy.example:3128"


def is_direct(server, no_proxy):
    return proxy_for(server, {"HTTPS_PROXY": PROXY, "NO_PROXY": no_proxy}) is None


@pytest.mark.parametrize(
    ("host", "no_proxy", "direct"),
    [
        ("api.corp.example", "", False),
        ("api.corp.example", "*", True),
        ("api.corp.example", "a.example, CORP.example,", True),
        ("api.corp.example", ".corp.example", True),
        ("api.corp.example", "*.corp.example", True),
        ("corp.example", "corp.example", True),
        ("corp.example", ".corp.example", False),
        ("megacorp.example", "corp.example", False),
        ("corp.example", "corp.example:443", True),
        ("corp.example:6443", "corp.example:443", False),
        ("corp.example.", ",:443", False),
        ("10.96.0.1", "10.96.0.0/12", True),
        ("10.112.0.1", "10.96.0.0/12", False),
        ("10.96.0.1", "0.1,10.96.0.1/99,fd00::/8", False),
        ("10.96.0.1:6443", "10.96.0.1:6443", True),
        ("[fd00::443]", "fd00::443", True),
        ("[fd00::1]", "[fd00::1]:443", True),
        ("[fd00::1]", "fd00::/8", True),
        ("localhost:6443", "", True),
        ("127.0.0.2", "", True),
        ("[::1]", "", True),
    ],
)
def test_no_proxy_is_read_as_kubectl_reads_it(host, no_proxy, direct):
    assert is_direct(f"https://{host}", no_proxy) == direct


@pytest.mark.parametrize(
    ("server", "environment", "proxy"),
    [
        ("https://a.example", {"https_proxy": "proxy.example:3128"}, PROXY),
        ("https://a.example", {"HTTPS_PROXY": PROXY, "https_proxy": "other.example"}, PROXY),
        ("https://a.example", {"HTTP_PROXY": PROXY}, None),
        ("http://a.example", {"HTTP_PROXY": PROXY}, PROXY),
        ("http://a.example", {"HTTP_PROXY": "socks5://b.example", "no_proxy": "a.example"}, None),
    ],
)
def test_the_servers_scheme_chooses_the_variable(server, environment, proxy):
    assert proxy_for(server, environment) == proxy


@pytest.mark.parametrize(
    "text", ["socks5://me:s3cret@a.example", "http://me:s3cret@", "me:s3cret", "http://["]
)
def test_an_unusable_proxy_is_named_and_not_quoted(text):
    with pytest.raises(InputError, match=r"^HTTPS_PROXY is not") as refusal:
        proxy_for("https://a.example", {"HTTPS_PROXY": text})
    assert "s3cret" not in str(refusal.value)


@given(st.integers(10 << 24, (11 << 24) - 1), st.integers(0, 31), st.integers(0, 32), st.text(":/[]. a1"))
def test_a_range_exempts_exactly_its_addresses_whatever_stands_beside_it(address, flipped, bits, junk):
    no_proxy = f"x{junk},{IPv4Address(address ^ (1 << flipped))}/{bits}"
    assert is_direct(f"https://{IPv4Address(address)}", no_proxy) == (flipped < 32 - bits)
