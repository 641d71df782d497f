"""A TCP relay on loopback that makes a server seem far away."""

import asyncio
import threading
from contextlib import contextmanager, suppress

from tests.support.servers.processes import HOST


@contextmanager
def delayed(port, seconds):
    """Yields a port on which each byte for the server arrives `seconds` late."""

    async def relay(client_reader, client_writer):
        server_reader, server_writer = await asyncio.open_connection(HOST, port)
        await asyncio.gather(
            _pipe(client_reader, server_writer, seconds), _pipe(server_reader, client_writer, 0)
        )

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(relay, HOST, 0, limit=2**20))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()
        loop.run_until_complete(asyncio.sleep(2 * seconds))
        loop.close()


async def _pipe(reader, writer, seconds):
    """Reading goes on while earlier bytes wait, so the delay does not limit the bandwidth."""
    loop, waiting = asyncio.get_running_loop(), asyncio.Queue()

    async def send():
        while (item := await waiting.get())[1]:
            await asyncio.sleep(item[0] - loop.time())
            writer.write(item[1])
        writer.close()

    sending = asyncio.create_task(send())
    with suppress(ConnectionError):
        while data := await reader.read(2**20):
            waiting.put_nowait((loop.time() + seconds, data))
    waiting.put_nowait((0, b""))
    await sending
