"""A driver for `reparent check --client`, on the zae-limiter that this interpreter has.

It changes no line of the library. It replaces the clock and the random numbers of the process,
and says when the library can do nothing without a reply. docs/drivers.md has the protocol.
"""

import asyncio
import functools
import logging
import os
import sys
import warnings
from collections.abc import Callable

import sdk
from channel import hear, say
from world import world


async def outlast(traffic: sdk.Traffic, result: str) -> None:
    """Waits for the tasks that an operation has left running."""
    ended = traffic.ended
    if others := asyncio.all_tasks() - {asyncio.current_task()}:
        await asyncio.wait(others)
    # If one of two debits fails, the library returns without waiting for the other. After any
    # other result, a request would be judged as if it had come before it.
    if traffic.ended != ended and result != "unavailable":
        print(f"the library makes requests after it has returned `{result}`", file=sys.stderr)
        os._exit(1)


async def serve(traffic: sdk.Traffic) -> None:
    import zae_limiter
    from actor import OPERATIONS, Actor, result_of

    say(
        protocol=1,
        client="zae-limiter",
        version=zae_limiter.__version__,
        operations=OPERATIONS,
        concurrent=True,
    )
    actor = Actor("", {})
    while True:
        order = hear()
        now = order.pop("now")
        world.begin(now, order.pop("monotonic", now))
        verb = order.pop("do")
        if verb == "run":
            name = order.pop("operation").replace("-", "_")
            result = await result_of(functools.partial(getattr(actor, name), **order))
            await outlast(traffic, result["result"])
            say(say="result", **result)
        else:
            await actor.close()
            actor = Actor(order["endpoint"], order["settings"])
            await (actor.prepare() if verb == "prepare" else actor.open())
            say(say="result", result="ok")


def main(patch: Callable[[], None] = lambda: None) -> None:
    """`patch` may change the library, which must not be imported before it is called."""
    warnings.simplefilter("ignore", DeprecationWarning)
    logging.disable(logging.WARNING)
    traffic = sdk.Traffic()
    sdk.watch(traffic)
    sdk.hasten()
    world.install()
    patch()
    sdk.Loop(traffic).run_until_complete(serve(traffic))


if __name__ == "__main__":
    main()
