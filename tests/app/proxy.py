"""A proxy on loopback that stands before an MLflow server and injects its faults."""

import http.client
import threading
from contextlib import closing, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Fault:
    path: str  # a part of the paths that it strikes
    status: int | None  # None never answers, which to a client that gives up is the same as answering late
    times: float = float("inf")
    arrives: int = 0  # how often the server acts on the request all the same; a gateway may repeat it
    struck: int = 0


class Proxy(ThreadingHTTPServer):
    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), Handler)
        self.upstream_port, self.faults, self.requests = upstream_port, [], []
        self.uri, self.closed = f"http://127.0.0.1:{self.server_port}", threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def inject(self, *arguments, **options):
        self.faults.append(Fault(*arguments, **options))
        return self.faults[-1]

    def close(self):
        self.closed.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def relay(self):
        proxy, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        proxy.requests.append((self.command, self.path))
        fault = next((each for each in proxy.faults if each.path in self.path and each.struck < each.times), None)
        status, content = None, b"injected"
        for _ in range(fault.arrives if fault else 1):
            status, content = self.forwarded(body)
        if fault:
            fault.struck += 1
            status = fault.status
            content = content if status == 200 else b"injected"
        if status is None:
            proxy.closed.wait()
            return
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def forwarded(self, body):
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)) as connection:
            connection.request(self.command, self.path, body, dict(self.headers))
            response = connection.getresponse()
            return response.status, response.read()

    def log_message(self, *_):
        pass
