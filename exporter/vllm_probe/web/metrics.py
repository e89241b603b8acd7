"""The /metrics route."""

import asyncio
import zlib
from collections.abc import AsyncIterator

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from vllm_probe.metrics.page import CONTENT_TYPE
from vllm_probe.service.exporter import Exporter
from vllm_probe.service.exposition import in_slices, metrics_page
from vllm_probe.web.pages import accepts_gzip

_PIECE_BYTES = 1 << 16
_GZIP = zlib.MAX_WBITS | 16


class MetricsRoute:
    def __init__(self, exporter: Exporter) -> None:
        self._exporter = exporter
        # A large fleet's page takes most of a second to write.
        self._one_at_a_time = asyncio.Lock()
        self._next_page: asyncio.Task[bytes] | None = None

    async def _build(self) -> bytes:
        async with self._one_at_a_time:
            self._next_page = None  # whoever asks from now on must get newer figures
            page = await metrics_page(self._exporter)
            # Kept compressed even for a client that wants it plain, since it may be slow to read it.
            compressor = zlib.compressobj(1, wbits=_GZIP)
            parts = [compressor.compress(piece) async for piece in in_slices(page.drain())]
        return b"".join([*parts, compressor.flush()])

    async def respond(self, request: Request) -> Response:
        # All who wait share one page, so clients that ask and hang up cannot pile up work.
        self._next_page = self._next_page or asyncio.create_task(self._build())
        body = await asyncio.shield(self._next_page)
        headers = {"content-type": CONTENT_TYPE, "vary": "accept-encoding"}
        if accepts_gzip(request):
            return Response(body, headers={**headers, "content-encoding": "gzip"})
        return StreamingResponse(_decompressed(body), headers=headers)


async def _decompressed(body: bytes) -> AsyncIterator[bytes]:
    decompressor = zlib.decompressobj(_GZIP)
    for start in range(0, len(body), _PIECE_BYTES):
        yield decompressor.decompress(body[start : start + _PIECE_BYTES])
