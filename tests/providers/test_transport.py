"""Every adapter's HTTP, with a server that is odd, slow to read, secure or behind a proxy."""

import asyncio
import gzip
import socket
import ssl
import warnings
from contextlib import asynccontextmanager, closing

import httpx2
import pytest
import trustme

from tests.support.vendors import Say
from toolbus.providers import ProviderError, transport
from toolbus.providers.base import ProviderSilent
from toolbus.wire.base import MIB
from toolbus.wire.transcript import UserMessage

EMPTY = b"HTTP/1.1 204 No Content\r\n\r\n"


@asynccontextmanager
async def answering(answer, **options):
    """Yields its address, and a list that gets the head of each request."""
    heads = []

    async def serve(reader, writer):
        with closing(writer):
            heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
            writer.write(answer)
            await reader.read()

    async with await asyncio.start_server(serve, "127.0.0.1", 0, **options) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", heads


def url_variable(vendor):
    return next(name for name in vendor.variables if name.endswith("_URL"))


async def test_a_server_that_stops_reading_times_out(connect, vendor):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        link = await connect(vendor, **{url_variable(vendor): url})
        error = await link.failure(
            Say("-"), UserMessage(text="x" * 30 * MIB), spec={"timeout": 0.1}
        )

    assert isinstance(error, ProviderSilent)


async def test_a_large_request_warns_of_nothing(connect, vendor):
    link = await connect(vendor)
    with warnings.catch_warnings(action="error", category=ResourceWarning):
        completion = await link.ask(Say("Read."), UserMessage(text="x" * 2 * MIB))

    assert completion.reply.text == "Read."


@pytest.mark.parametrize(
    "answer",
    [b"SSH-2.0\r\n\r\n", b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\nnot a size\r\n"],
)
async def test_an_answer_that_is_not_http_is_retried(connect, vendor, stream, answer):
    async with answering(answer) as (address, _):
        link = await connect(vendor, stream, **{url_variable(vendor): f"http://{address}"})
        with pytest.raises(ProviderError) as caught:
            await link.provider.complete(link.prompt())

    assert (caught.value.reason, caught.value.retry) == ("connection", True)


@pytest.mark.parametrize("then", [b"not a size\r\n", b""], ids=["broken", "dropped"])
async def test_a_reply_that_breaks_after_its_start_is_retried_with_no_wait(connect, vendor, then):
    async def serve(reader, writer):
        with closing(writer):
            await reader.readuntil(b"}")
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n")
            writer.write(b"transfer-encoding: chunked\r\n\r\n3\r\n:\n\n\r\n")
            await started.wait()
            writer.write(then)
            await (reader.read() if then else writer.drain())

    async def note_start(body):
        async for piece in read(body):
            started.set()
            yield piece

    started, read = asyncio.Event(), transport._Body.__aiter__
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        link = await connect(vendor, **{url_variable(vendor): url})
        with pytest.MonkeyPatch.context() as patch, pytest.raises(ProviderError) as caught:
            patch.setattr(transport._Body, "__aiter__", note_start)
            async with asyncio.timeout(20):
                await link.provider.complete(link.prompt())

    assert (caught.value.reason, caught.value.retry) == ("connection", True)
    assert "broke off before the reply's end" in str(caught.value)


async def test_a_redirect_that_is_not_followed_names_the_setting(connect, vendor, stream):
    moved = b"HTTP/1.1 308 Moved\r\ncontent-length: 0\r\n\r\n"
    async with answering(moved) as (address, _):
        link = await connect(vendor, stream, **{url_variable(vendor): f"http://{address}"})
        with pytest.raises(ProviderError) as caught:
            await link.provider.complete(link.prompt())
        await link.provider.close()

    assert not caught.value.retry
    assert f"Set {url_variable(vendor)}, or the model's base_url, to" in str(caught.value)


async def test_a_proxy_in_the_environment_is_used_unless_the_host_is_exempt(connect, vendor):
    async with answering(b"HTTP/1.1 502 Bad\r\ncontent-length: 0\r\n\r\n") as (proxy, heads):
        through = await connect(vendor, http_proxy=f"http://{proxy}", no_proxy="")
        assert "HTTP 502" in str(await through.failure(Say("-")))
        exempt = await connect(vendor, no_proxy="127.0.0.1")
        assert (await exempt.ask(Say("Direct."))).reply.text == "Direct."
        await through.provider.close()

    assert [head.startswith(f"POST {through.server.base_url}") for head in heads] == [True]


async def test_a_compressed_answer_with_a_long_header_is_read():
    body = gzip.compress(b"Tea.")
    head = b"HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\ncontent-length: %d\r\n" % len(body)
    answer = head + b"x-trace: " + b"x" * 20_000 + b"\r\n\r\n" + body
    async with answering(answer) as (address, heads), transport.new_client({}) as client:
        assert (await client.get(f"http://{address}/a%2Fb:c?d=%20")).text == "Tea."

    assert heads[0].startswith("GET /a%2Fb:c?d=%20 ")


@pytest.mark.parametrize(
    ("name", "is_trusted", "is_accepted"),
    [("127.0.0.1", True, True), ("127.0.0.1", False, False), ("other.test", True, False)],
)
async def test_a_certificate_needs_a_trusted_issuer_and_the_right_name(
    monkeypatch, tmp_path, name, is_trusted, is_accepted
):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for variable in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(variable, raising=False)
    if is_trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))

    async with (
        answering(EMPTY, ssl=context) as (address, heads),
        transport.new_client({}) as client,
    ):
        if is_accepted:
            assert (await client.get(f"https://{address}")).status_code == 204
        else:
            with pytest.raises(httpx2.NetworkError, match="certificate verify failed"):
                await client.get(f"https://{address}")

    assert bool(heads) == is_accepted
