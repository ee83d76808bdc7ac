"""A model server in which each request has its own precision, and shares compiled kernels.

Run it to send it 200 concurrent requests. It needs FastAPI, uvicorn and aiohttp.
"""

import asyncio
import socket
import struct
import time
from typing import Literal

import aiohttp
import fastapi
import uvicorn

import hotscope

# The library. It knows nothing of the server, and asks nothing of it.
Precision = Literal["float16", "float32", "float64"]
FORMATS = {"float16": "e", "float32": "f", "float64": "d"}


class Options(hotscope.Config, name="model"):
    precision: Precision = "float32"


options = Options()


@hotscope.trace_cache
def compile_kernel(weight):
    number = struct.Struct(FORMATS[options.precision])
    return lambda x: number.unpack(number.pack(weight * x))[0]


def predict(x):
    return {"precision": options.precision, "y": compile_kernel(0.1)(x)}


# The application.
async def use_precision(precision: Precision):
    with options.scope(precision=precision):
        yield


app = fastapi.FastAPI(dependencies=[fastapi.Depends(use_precision)])


@app.get("/async")
async def on_the_loop(x: float):
    await asyncio.sleep(0.05)  # The other requests open their scopes meanwhile.
    return predict(x)


@app.get("/sync")
def on_a_thread(x: float):
    time.sleep(0.01)
    return predict(x)


async def is_answered_rightly(session, path, precision):
    async with session.get(path, params={"x": 3, "precision": precision}) as response:
        answer = await response.json()
    with options.scope(precision=precision):
        return answer == predict(3)


async def main():
    with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
        serving = asyncio.create_task(server.serve([listener]))
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with aiohttp.ClientSession(
            address, connector=aiohttp.TCPConnector(limit=0)
        ) as session:
            right = await asyncio.gather(
                *(
                    is_answered_rightly(session, ("/async", "/sync")[i % 2], [*FORMATS][i % 3])
                    for i in range(200)
                )
            )
        server.should_exit = True
        await serving
    print(f"{sum(right)} of {len(right)} requests got their own precision")
    print(f"{compile_kernel.cache_info().misses} kernels were compiled")


if __name__ == "__main__":
    asyncio.run(main())
