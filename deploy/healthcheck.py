"""The image's health check: exits with 0 if the server in this container is ready.

It runs every few seconds within the server's CPU quota, so it imports as little as it can.
"""

import os
import socket
import sys

PORT_VARIABLES = ("POLYLOGIT_PORT", "SAGEMAKER_BIND_TO_PORT", "AIP_HTTP_PORT")

port = next((int(os.environ[name]) for name in PORT_VARIABLES if os.environ.get(name, "").isdecimal()), 8080)
connection = socket.create_connection(("127.0.0.1", port), timeout=4)
if os.environ.get("POLYLOGIT_TLS_CERT"):
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # the certificate is for another name
    connection = context.wrap_socket(connection)
connection.sendall(b"GET /health/ready HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
status = connection.makefile().readline().strip()
print(status)
sys.exit(not status.startswith("HTTP/1.1 200"))
