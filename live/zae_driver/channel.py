"""JSON Lines to and from reparent."""

import json
import os
import sys
from typing import Any

Json = dict[str, Any]

# Whatever the library prints must not be taken for a message.
channel = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
os.dup2(sys.stderr.fileno(), sys.stdout.fileno())


def say(**message: object) -> None:
    print(json.dumps(message), file=channel)


def hear() -> Json:
    line = sys.stdin.readline()
    if not line:
        os._exit(0)
    message: Json = json.loads(line)
    return message


def ask(question: str, **fields: object) -> Json:
    say(say=question, **fields)
    return hear()
