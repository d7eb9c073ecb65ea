"""Answers 503 until the file "loaded" exists, as a server does that is loading a model."""

import http.server
import os
import sys


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        loaded = os.path.exists("loaded")
        self.send_response(200 if loaded else 503)
        self.end_headers()
        if loaded and self.path.startswith("/input/"):
            self.wfile.write(b"%d" % (int(self.path[-1]) + 1))

    def log_message(self, *_):
        pass


http.server.HTTPServer((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
