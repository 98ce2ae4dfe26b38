import signal
import sys

from .isolation import enter_private_network

if not enter_private_network():
    print("No network namespace can be made here, so Mooncake will not run.", file=sys.stderr)
signal.signal(signal.SIGTERM, signal.default_int_handler)

# numpy starts threads, and a process with threads cannot enter a user namespace.
from .command import main  # noqa: E402

sys.exit(main())
