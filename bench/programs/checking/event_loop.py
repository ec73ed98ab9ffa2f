"""Echoes blocks through a local socket with asyncio, with timers beside, and checks every byte."""

import asyncio
import os
import socket
import time


async def echo(near: socket.socket, far: socket.socket) -> None:
    reader, keep_open = await asyncio.open_connection(sock=near)
    _, writer = await asyncio.open_connection(sock=far)
    end = time.monotonic() + 2
    while time.monotonic() < end:
        block = os.urandom(1 << 20)
        writer.write(block)
        assert await reader.readexactly(len(block)) == block
        began = time.monotonic()
        await asyncio.sleep(0.005)
        assert time.monotonic() - began >= 0.004
    keep_open.close()


asyncio.run(echo(*socket.socketpair()))
print("ok")
