"""Workload W's model behind the Messages API, streamed. Usage: anthropic_server.py PORT"""

import json
import sys
from collections.abc import Iterator

import uvloop
from aiohttp import web
from processes import HOST
from workload import script


def events(request: dict) -> Iterator[dict]:
    blocks = [block for message in request["messages"] for block in message["content"]]
    results = [int(block["content"]) for block in blocks if block["type"] == "tool_result"]
    out = script(int(blocks[0]["text"]), results)
    if isinstance(out, str):
        parts = [({"type": "text", "text": ""}, {"type": "text_delta", "text": out})]
    else:
        parts = [
            (
                {"type": "tool_use", "id": each["id"], "name": "add", "input": {}},
                {"type": "input_json_delta", "partial_json": json.dumps(each["args"])},
            )
            for each in out
        ]
    message = {"id": "msg", "type": "message", "role": "assistant", "model": request["model"]}
    usage = {"input_tokens": 100, "output_tokens": 1}
    yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
    for index, (block, delta) in enumerate(parts):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": "end_turn" if isinstance(out, str) else "tool_use"}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 40}}
    yield {"type": "message_stop"}


async def messages(request: web.Request) -> web.Response:
    lines = (f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events(await request.json()))
    return web.Response(text="".join(lines), content_type="text/event-stream")


if __name__ == "__main__":
    app = web.Application()
    app.router.add_post("/v1/messages", messages)
    web.run_app(app, host=HOST, port=int(sys.argv[1]), print=None, loop=uvloop.new_event_loop())
