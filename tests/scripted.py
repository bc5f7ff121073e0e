"""A real HTTP server on loopback whose answers the test writes."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Fault(NamedTuple):
    status: int
    body: object = ""
    headers: dict | None = None


HANG_UP = object()


def reply(content=None, *calls, finish="stop", **fields):
    message = {"role": "assistant", "content": content, **({"tool_calls": list(calls)} if calls else {}), **fields}
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    return {"choices": [{"message": message, "finish_reason": finish}], "usage": usage}


class LoopbackServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class ScriptedServer(LoopbackServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.keys = [], []
        self.respond = None

    def script(self, *answers):
        """Give these answers in order, and then the last one for ever."""
        waiting = list(answers)
        self.respond = lambda body: waiting.pop(0) if len(waiting) > 1 else waiting[0]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        self.server.keys.append(self.headers["Authorization"])
        answer = self.server.respond(body)
        if answer is HANG_UP:
            return
        status, content, headers = answer if isinstance(answer, Fault) else Fault(200, answer)
        data = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
