"""The layer over Flower's deployment runtime. It carries letters, and runs Flower apps."""

import os
import sys

from flwr.supercore.logger import update_console_handler

update_console_handler(colored=sys.stderr.isatty())

# Our calls to our own children hold secrets and updates, and must not go through a proxy.
if (_direct := os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")) != "*":
    os.environ["no_proxy"] = f"{_direct},127.0.0.1".lstrip(",")
