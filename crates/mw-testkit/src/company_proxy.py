"""A company's proxy, which opens TLS with its own certificate and leads every name to one port.

Arguments: that port, and the PEM file with the certificate and its key. It prints its own port,
and then the first line and the login of each request.
"""

import socket
import socketserver
import ssl
import sys
import threading
from contextlib import suppress


def pump(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)


class Handler(socketserver.BaseRequestHandler):
    def handle(self):
        client, head = self.request, b""
        while not head.endswith(b"\r\n\r\n"):
            if not (byte := client.recv(1)):
                return
            head += byte
        first, *headers = head.decode().split("\r\n")
        logins = [line.split()[-1] for line in headers if line.lower().startswith("proxy-auth")]
        method, target, _ = first.split()
        print(method, target, *logins, flush=True)
        with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as server:
            if method != "CONNECT":
                path = "/" + target.split("/", 3)[3]
                server.sendall(head.replace(target.encode(), path.encode(), 1))
            else:
                client.sendall(b"HTTP/1.1 200 Connected\r\n\r\n")
                if target.endswith(":443"):
                    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                    context.load_cert_chain(sys.argv[2])
                    try:
                        client = context.wrap_socket(client, server_side=True)
                    except OSError:
                        return
            threading.Thread(target=pump, args=(client, server), daemon=True).start()
            pump(server, client)
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)


with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
    print(proxy.server_address[1], flush=True)
    proxy.serve_forever()
