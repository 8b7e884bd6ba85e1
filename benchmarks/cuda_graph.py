"""PyTorch's tensors, and calls on them replayed from a CUDA graph, so that no host time counts."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from method import Contender, copies
from operands import Array

Pairs = list[tuple[torch.Tensor, torch.Tensor]]

_CAPTURE_STREAM = torch.cuda.Stream()


def tensors(x: Array, count: int, by_columns: bool = False) -> list[torch.Tensor]:
    """Copies of x on the GPU. They travel as integers, since PyTorch does not take NumPy's small floats."""
    bits = torch.from_numpy(x.view(f"i{x.itemsize}")).cuda()
    if by_columns:
        bits = bits.mT.contiguous().mT
    return [bits.clone().view(getattr(torch, x.dtype.name)) for _ in range(count)]


def to_numpy(tensor: torch.Tensor) -> Array:
    return tensor.view(torch.uint8).cpu().numpy().view(str(tensor.dtype).removeprefix("torch."))


def layouts(a: Array, b: Array) -> dict[bool, Pairs]:
    """Copies of a row-major a and of b, by whether b is stored by columns."""
    # OpenCL cannot use the memory that PyTorch keeps from earlier cases.
    torch.cuda.empty_cache()
    count = len(copies(a.nbytes + b.nbytes))
    left = tensors(a, count)
    return {
        by_columns: list(zip(left, tensors(b, count, by_columns), strict=True))
        for by_columns in (True, False)
    }


class Graph(Contender):
    """Whole rounds of `arguments` captured in one graph. Times are still those of one call of `function`."""

    def __init__(self, function: Callable[..., torch.Tensor], arguments: Sequence[tuple[Any, ...]]) -> None:
        # First calls compile kernels and pack weights, which must not happen during a capture.
        eager = Contender(function, arguments, torch.cuda.synchronize)
        eager.sample(len(arguments))
        enough_to_hide_the_launch = min(64, 0.002 / eager.sample(1))
        calls = list(arguments) * math.ceil(enough_to_hide_the_launch / len(arguments))

        # Graphs would share PyTorch's cuBLAS workspace, and the first to be dropped would free it.
        torch._C._cuda_clearCublasWorkspaces()
        graph = torch.cuda.CUDAGraph()
        # torch.cuda.graph() would also clean up all memory, which is too slow for thousands of graphs.
        with torch.cuda.stream(_CAPTURE_STREAM):
            graph.capture_begin(capture_error_mode="relaxed")
            try:
                for call in calls[:-1]:
                    function(*call)
                self._output = function(*calls[-1])
            finally:
                graph.capture_end()
        # The graph holds only the addresses of these operands.
        self._calls = calls
        super().__init__(graph.replay, [()], torch.cuda.synchronize)

    def sample(self, calls: int) -> float:
        return super().sample(calls) / len(self._calls)

    def result(self) -> Array:
        """What a replay writes, over an output that was spoilt first."""
        self._output.view(torch.uint8).fill_(0x7F)
        self.sample(1)
        return to_numpy(self._output)
