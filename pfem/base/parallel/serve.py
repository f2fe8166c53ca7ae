"""The program that a local worker runs: requests come on stdin, and answers go to stdout.

Its arguments name modules to import while it waits for the first request.
"""

import os
import pickle
import sys
import threading
import traceback
from importlib import import_module
from queue import SimpleQueue

from pfem.base.parallel.tasks import LoadedPayload
from pfem.base.process import tune_process


def _listen(requests: SimpleQueue) -> None:
    """Queue requests until the pipe ends. The parent has then gone, so the worker stops even in a run."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def serve() -> None:
    tune_process()
    answers, requests = os.fdopen(os.dup(1), "wb"), SimpleQueue[tuple[bytes | None, bytes]]()
    os.dup2(2, 1)  # whatever a library prints must stay out of the answers
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    for module in sys.argv[1:]:
        import_module(module)

    while True:
        payload, message = requests.get()
        if payload is not None:
            loaded = LoadedPayload(payload)
        try:
            answer: tuple[object, Exception | None] = loaded(0, message), None
        except Exception as error:
            error.add_note(f"In the worker:\n{traceback.format_exc()}")
            answer = None, error
        try:
            pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()
        except BrokenPipeError:
            os._exit(0)
        del answer


if __name__ == "__main__":
    serve()
