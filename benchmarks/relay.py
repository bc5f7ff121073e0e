"""The time that the relay adds to a stream's first token, against a stand-in provider that waits 200 ms.

python benchmarks/relay.py INDEX
"""

import http.client
import json
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from statistics import median, quantiles

from serving import start

CALLS, ROUNDS, TOKENS = 6, 3, 40
FIRST_TOKEN_SECONDS, TOKEN_SECONDS = 0.2, 0.02


class Provider(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        call = {"index": 0, "function": {"name": "search", "arguments": json.dumps({"query": str(random.random())})}}
        deltas = [*[{"content": "word "}] * TOKENS, {"tool_calls": [call]}]
        choices = [*({"delta": delta} for delta in deltas), {"finish_reason": "tool_calls"}]
        events = [f"data: {json.dumps({'choices': [choice]})}\n\n".encode() for choice in choices]
        time.sleep(FIRST_TOKEN_SECONDS)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", str(sum(map(len, events))))
        self.end_headers()
        for event in events:
            self.wfile.write(event)
            time.sleep(TOKEN_SECONDS)

    def log_message(self, *_: object) -> None:
        pass


def first_tokens(port: int, user: int) -> list[float]:
    """A conversation of about 30 KB."""
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "search", "arguments": '{"query": "a"}'}}]}
    result = {"role": "tool", "content": json.dumps([{"docid": str(n), "snippet": "word " * 200} for n in range(5)])}
    body = json.dumps({"stream": True, "messages": [{"role": "user", "content": f"User {user}"}, *[call, result] * 6]})
    connection = http.client.HTTPConnection("127.0.0.1", port)
    seconds = []
    for _ in range(CALLS):
        time.sleep(random.random())
        started = time.perf_counter()
        connection.request("POST", "/v1/chat/completions", body.encode())
        reply = connection.getresponse()
        reply.readline()
        seconds.append(time.perf_counter() - started)
        reply.read()
    return seconds


def main(index: str) -> None:
    with ExitStack() as stack:
        direct, _ = start(stack, [__file__, "provider"])
        serve = [
            "-m",
            "agentir",
            "serve",
            index,
            "--mode",
            "bm25",
            "--upstream",
            f"http://127.0.0.1:{direct}",
            "--port",
        ]
        relayed, _ = start(stack, serve)
        for users in (1, 32):
            times: dict[int, list[float]] = {direct: [], relayed: []}
            for port in [direct, relayed] * ROUNDS:
                with ThreadPoolExecutor(users) as pool:
                    times[port] += [
                        1000 * each for own in pool.map(first_tokens, [port] * users, range(users)) for each in own
                    ]
            added = [measure(times[relayed]) - measure(times[direct]) for measure in (_50th, _95th)]
            print(f"{users} at once: {added[0]:.1f} ms added at the median, and {added[1]:.1f} at the 95th percentile")


def _50th(values: list[float]) -> float:
    return median(values)


def _95th(values: list[float]) -> float:
    return quantiles(values, n=20, method="inclusive")[-1]


if __name__ == "__main__":
    if sys.argv[1] == "provider":
        ThreadingHTTPServer.request_queue_size = 128
        ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Provider).serve_forever()
    main(sys.argv[1])
