"""An OpenAI-compatible server on this machine, whose replies a test decides."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        self.server.keys.add(self.headers["Authorization"].removeprefix("Bearer "))
        status, content = 200, self.server.reply(body)
        if isinstance(content, tuple):
            status, content = content
        else:
            choice = {
                "index": 0,
                "message": {"role": "assistant", "content": content},
                "finish_reason": "stop",
            }
            content = {
                "id": "1",
                "object": "chat.completion",
                "created": 0,
                "model": "m",
                "choices": [choice],
            }
        encoded = json.dumps(content).encode()
        self.send_response(status)
        headers = {"Content-Type": "application/json", "Content-Length": len(encoded), "retry-after-ms": 1}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(encoded)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def endpoint(reply):
    """`reply` takes a request's body, and gives a text, or a status with a body."""
    with Server(("127.0.0.1", 0), Handler) as server:
        server.reply, server.requests, server.keys = reply, [], set()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def imitator(body):
    """A model that repeats the last example in its prompt, and without one rambles."""
    shown = [turn["content"] for turn in body["messages"] if turn["role"] == "assistant"]
    return shown[-1] if shown else "ba be bi bo"


def material_of(body):
    """What a judge was given."""
    return json.loads(body["messages"][-1]["content"].rpartition("\n\n")[0])


def fair_judge(body):
    """A judge that likes replies of one word."""
    material = material_of(body)
    if "first" in material:
        first, second = (len(material[place].split()) for place in ("first", "second"))
        return "tie" if first == second else "First." if first < second else "**second**"
    if "references" in material:
        return "yes" if material["reply"] in material["references"] else "no"
    return "Yes" if len(material["reply"].split()) == 1 else "No, it is not."
