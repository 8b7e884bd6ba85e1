"""Contenders in processes of their own, which compile at the same time and are then timed in turn.

So a peer that crashes, hangs or spoils its CUDA context loses only its own figures.
"""

import contextlib
import copy
import multiprocessing
import os
import time
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

from method import Contender
from operands import Shape
from report import surviving_failure
from threadpoolctl import threadpool_limits

Job = Callable[[int, int, Sequence[int]], Mapping[int, Callable[[], Contender]]]
"""Takes N, K and the numbers of rows, and compiles. For each number, it gives what makes the contender.

That is called just before the race, when the device is quiet. A job must be picklable.
"""

COMPILING_SECONDS = 900
TURN_SECONDS = 20


def _serve(pipe: Connection, job: Job, layers: Sequence[tuple[int, int]], rows: Sequence[int]) -> None:
    threadpool_limits(1)
    try:
        makers = {Shape(m, n, k): make for n, k in layers for m, make in job(n, k, rows).items()}
        pipe.send(None)
        while True:
            request = pipe.recv()
            if isinstance(request, Shape):
                contender = makers[request]()
                forms = [form for form in (contender, contender.in_graph()) if form]
                for form in forms:
                    form.warm_up()
                pipe.send(len(forms) > 1)
            else:
                pipe.send(forms[request].take_turn())
    except Exception:
        pipe.send(RuntimeError(traceback.format_exc(limit=-3)))


class Worker(Contender):
    """Stands for the contender that was entered last. Its first failure ends it."""

    def __init__(self, job: Job, layers: Sequence[tuple[int, int]], rows: Sequence[int]) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, job, layers, rows))
        self.process.start()
        self._form, self._has_graph = 0, False
        theirs.close()

    def answer(self, seconds: float) -> Any:
        try:
            reply = self._pipe.recv() if self._pipe.poll(max(seconds, 0)) else TimeoutError("no answer")
        except EOFError:
            reply = RuntimeError("its process died")
        if isinstance(reply, Exception):
            self.stop()
            raise reply
        return reply

    def enter(self, shape: Shape) -> None:
        self._pipe.send(shape)
        self._has_graph = self.answer(TURN_SECONDS)

    def in_graph(self) -> "Worker | None":
        graph = copy.copy(self)
        graph._form = 1
        return graph if self._has_graph else None

    def warm_up(self) -> None:
        """enter() has done so."""

    def take_turn(self) -> float:
        self._pipe.send(self._form)
        return self.answer(TURN_SECONDS)

    def stop(self) -> None:
        self.process.kill()
        self.process.join()


@contextlib.contextmanager
def compiled(
    jobs: Mapping[str, Job], layers: Collection[tuple[int, int]], rows: Sequence[int]
) -> Iterator[Callable[[str, Shape], Contender | None]]:
    """Gives a function from a job's name and a shape to its contender, or to None if that job has failed."""
    shares = max(1, min((os.cpu_count() or 1) // len(jobs), len(layers)))
    share_of = {layer: place % shares for place, layer in enumerate(layers)}
    workers: dict[tuple[str, int], Worker] = {}

    def contender(name: str, shape: Shape) -> Contender | None:
        worker = workers[name, share_of[shape.n, shape.k]]
        if worker.process.is_alive():
            with surviving_failure(f"{name}: {shape}"):
                worker.enter(shape)
                return worker
        return None

    try:
        for name, job in jobs.items():
            for share in range(shares):
                workers[name, share] = Worker(job, list(layers)[share::shares], rows)
        deadline = time.monotonic() + COMPILING_SECONDS
        for (name, _), worker in workers.items():
            with surviving_failure(name):
                worker.answer(deadline - time.monotonic())
        yield contender
    finally:
        for worker in workers.values():
            worker.stop()
