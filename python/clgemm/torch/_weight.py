"""A QuantizedArray as a module's parameter. The modules stay as they are, and so does what wraps them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from clgemm import _core, _pickling, quant
from clgemm._foreign import adopt
from clgemm.quant import QuantizedArray
from clgemm.torch import _experts

aten = torch.ops.aten
_KEEPING = (aten.detach.default, aten.alias.default, aten.clone.default, aten._to_copy.default)
_TRANSPOSING = (aten.t.default, aten.permute.default, aten.transpose.int)
_MATMULS = (torch.matmul, Tensor.matmul, Tensor.__matmul__)
_CONSTANT = "a quantized weight cannot be changed; change the float model, and quantize that"


class Quantized(NamedTuple):
    """`before` names the module that can take its input_scale.

    `array` has the parameter's shape, unless it `is_swapped`: a stack is held as (E, K, N), since mT copies.
    """

    array: QuantizedArray
    activations: Any = None
    before: str | None = None
    is_swapped: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        *experts, down, across = self.array.shape
        return (*experts, across, down) if self.is_swapped else self.array.shape


def as_tensor(array: Any, device: torch.device) -> Tensor:
    """Return a NumPy array of any dtype, or a DeviceArray on CUDA, as a tensor that may share its memory."""
    if not isinstance(array, np.ndarray):
        return torch.from_dlpack(array).to(device)
    array = np.require(array, requirements="W")
    return (
        torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name)).to(device)
    )


def as_array(tensor: Tensor) -> Any:
    return adopt(tensor.detach(), "the tensor")


def _placed(array: QuantizedArray, device: torch.device) -> QuantizedArray:
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"a quantized weight lies on the CPU or on CUDA, not on {device}")
    if device.type == "cpu":
        return array._on_host()
    if array._device and array._device._cuda_ordinal == device.index:
        return array
    codes = _core.to_device(np.asarray(array.values), str(device))
    return QuantizedArray._of_codes(codes, array.params, array._transform)


def _handle(quantized: Quantized, device: torch.device) -> Tensor:
    """Operators take only tensors, so the array travels on the storage of one, which all its aliases share.

    To torch.compile that is an input like any weight, so layers of one shape share their code.
    """
    handle = torch.zeros(1, dtype=torch.uint8, device=device)
    handle.untyped_storage().quantized = quantized._replace(array=_placed(quantized.array, handle.device))
    return handle


def _held(handle: Tensor) -> Quantized:
    quantized: Quantized = handle.untyped_storage().quantized
    return quantized


def _result(x: Tensor, shape: Sequence[int], is_transposed: bool, ids: Tensor | None) -> Tensor:
    return x.new_empty((*(x.shape[:-1] if ids is None else ids.shape), shape[-2 if is_transposed else -1]))


def _run_linear(
    x: Tensor,
    handle: Tensor,
    bias: Tensor | None,
    shape: Sequence[int],
    is_transposed: bool,
    ids: Tensor | None,
) -> Tensor:
    held, y = _held(handle), _result(x, shape, is_transposed, ids)
    array = held.array if is_transposed == held.is_swapped else held.array.mT
    quant.linear(x, array, bias, experts=ids, quantize_x=held.activations, out=y)
    return y


def _run_dequantize(handle: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    values = as_tensor(_held(handle).array.dequantize(), handle.device).to(dtype)
    return (values.mT if _held(handle).is_swapped else values).contiguous()


def _run_embedding(ids: Tensor, handle: Tensor, columns: int, dtype: torch.dtype) -> Tensor:
    on_host = ids.cpu().numpy()
    if on_host.min(initial=0) < 0:
        raise IndexError(f"index {on_host.min()} is out of bounds for an embedding")
    rows = as_tensor(_held(handle).array[on_host.reshape(-1)].dequantize(), handle.device)
    return rows.to(dtype).contiguous().view(*ids.shape, columns)


_linear = torch.library.custom_op("clgemm::linear", _run_linear, mutates_args=())
_dequantize = torch.library.custom_op("clgemm::dequantize", _run_dequantize, mutates_args=())
_embedding = torch.library.custom_op(
    "clgemm::embedding", _run_embedding, mutates_args=(), tags=[torch.Tag.cudagraph_unsafe]
)
_linear.register_fake(
    lambda x, handle, bias, shape, is_transposed, ids: _result(x, shape, is_transposed, ids)
)
_dequantize.register_fake(lambda handle, shape, dtype: handle.new_empty(shape, dtype=dtype))
_embedding.register_fake(
    lambda ids, handle, columns, dtype: handle.new_empty((*ids.shape, columns), dtype=dtype)
)


def _prepare_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, handle, _, ctx.shape, ctx.is_transposed, ids = inputs
    ctx.is_shared = x.ndim < output.ndim
    ctx.save_for_backward(handle, ids)


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    """The gradient passes straight through the rounding of the activations."""
    (handle, ids), of_x, of_bias = ctx.saved_tensors, None, None
    if ctx.needs_input_grad[0]:
        weight = _dequantize(handle, ctx.shape, gradient.dtype)
        if ids is None:
            of_x = gradient @ (weight if ctx.is_transposed else weight.T)
        else:
            of_x = _experts.product(gradient, weight, None, not ctx.is_transposed, ids)
            of_x = of_x.sum(-2) if ctx.is_shared else of_x
    if ctx.needs_input_grad[2]:
        rows = gradient.reshape(-1, gradient.shape[-1])
        if ids is None:
            of_bias = rows.sum(0)
        else:
            of_bias = rows.new_zeros(ctx.shape[0], rows.shape[1]).index_add(0, ids.flatten(), rows)
    return of_x, None, of_bias, None, None, None


_linear.register_autograd(_backward, setup_context=_prepare_backward)


class Use(NamedTuple):
    """A product or a lookup, whose `x` is ids. A weight that `is_transposed` is (N, K)."""

    x: Tensor
    weight: Any
    bias: Tensor | None
    is_transposed: bool
    experts: Tensor | None = None


def _transposed_weight(matrix: Any) -> Tensor | None:
    """Return what stands for w, if this is w.T."""
    if isinstance(matrix, QuantizedWeight):
        return matrix if matrix.is_transpose else None
    base = matrix._base if isinstance(matrix, Tensor) else None
    is_transpose = base is not None and base.ndim == 2 and matrix.is_set_to(base.T)
    return base if is_transpose else None


def use_in(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Use | None:
    """Recognise x @ w.T, and the calls of nn.Linear, nn.Embedding, and transformers' Conv1D and experts."""
    if function in _MATMULS and len(args) == 2 and not kwargs:
        weight = _transposed_weight(args[1])
        return None if weight is None else Use(args[0], weight, None, True)
    if function is functional.linear and len(args) < 3:
        args += tuple(map(kwargs.get, ("input", "weight", "bias")[len(args) :]))
    if any(isinstance(x, QuantizedWeight) and x.is_transpose for x in args):
        return None
    if function is functional.linear:
        return Use(args[0], args[1], args[2], True)
    if function is functional.embedding:
        return Use(args[0], args[1], None, True)
    if function is torch.addmm and len(args) == 3 and not kwargs and args[0].ndim == 1:
        return Use(args[1], args[2], args[0], False)
    return Use(*args) if function is _experts.product else None


class QuantizedWeight(Tensor):
    """The parameter of a quantized layer, with the shape, dtype and device of the float one. It is constant.

    Products and lookups run on its `array`. Any other operation gets its dequantized values.
    """

    handle: Tensor
    is_transpose: bool
    """Whether it is the `.T` of a weight, whose handle and _shape it keeps."""

    @staticmethod
    def __new__(
        cls, handle: Tensor, shape: tuple[int, ...], dtype: torch.dtype, is_transpose: bool = False
    ) -> Any:
        shape = shape[::-1] if is_transpose else shape
        return Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=handle.device)

    def __init__(
        self, handle: Tensor, shape: tuple[int, ...], dtype: torch.dtype, is_transpose: bool = False
    ) -> None:
        self.handle, self._shape, self.is_transpose = handle, tuple(shape), is_transpose

    @property
    def array(self) -> QuantizedArray:
        """The QuantizedArray, which for nn.Linear is (N, K), and for stacked experts (E, K, N)."""
        return quantized_of(self).array

    @property
    def activations(self) -> Any:
        """The `quantize_x` of its products."""
        return _held(self.handle).activations

    def dequantize(self) -> Tensor:
        values = _dequantize(self.handle, self._shape, self.dtype)
        return values.T.contiguous() if self.is_transpose else values

    def multiply(
        self, x: Tensor, bias: Tensor | None, is_transposed: bool, experts: Tensor | None = None
    ) -> Tensor:
        kind = "cuda" if x.is_cuda else "cpu"
        if torch.is_autocast_enabled(kind):
            x = x.to(torch.get_autocast_dtype(kind))
        learns = torch.is_grad_enabled() and (x.requires_grad or (bias is not None and bias.requires_grad))
        is_traced = torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack()
        # The dispatcher takes longer than a token's product.
        run = _linear if learns or is_traced else _run_linear
        return run(x, self.handle, bias, self._shape, is_transposed, experts)

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        use = use_in(function, args, kwargs or {})
        if use is None or not isinstance(use.weight, cls) or isinstance(use.x, cls):
            if function in (Tensor.data.__set__, Tensor.__setitem__) and isinstance(args[0], cls):
                raise RuntimeError(_CONSTANT)
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **kwargs or {})
        x, weight, bias, is_transposed, experts = use
        if function is functional.embedding:
            return _embedding(x, weight.handle, weight._shape[1], weight.dtype)
        return weight.multiply(x, bias, is_transposed, experts)

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        first, kwargs = args[0], kwargs or {}
        if op.is_view and torch.is_inference_mode_enabled() and not first.is_inference():
            with torch.inference_mode(False):  # PyTorch wants a view to be of its base's kind.
                return cls.__torch_dispatch__(op, types, args, kwargs)
        # Inference mode leaves composite operations, such as to(), whole.
        if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        if op in _KEEPING and (dtype := kwargs.get("dtype") or first.dtype).is_floating_point:
            device = kwargs.get("device") or first.device
            handle = first.handle if device == first.device else _handle(_held(first.handle), device)
            return cls(handle, first._shape, dtype, first.is_transpose)
        if op in _TRANSPOSING and first.ndim == 2:
            swaps = op(torch.empty(1, 2, device="meta"), *args[1:]).shape == (2, 1)
            return cls(first.handle, first._shape, first.dtype, first.is_transpose != swaps)
        is_copy = op is aten.copy_.default and all(isinstance(x, cls) for x in args[:2])
        if is_copy and args[1].shape == first.shape and not first.is_transpose:
            first.handle = _handle(quantized_of(args[1]), first.device)
            return first
        if op._schema.is_mutable and isinstance(kwargs.get("out", first), cls):
            raise RuntimeError(_CONSTANT)
        args, kwargs = tree_map_only(cls, cls.dequantize, (args, kwargs))
        return op(*args, **kwargs)

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        return ["handle"], (self._shape, self.dtype, self.is_transpose)

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], context: Any, size: Any, stride: Any) -> Any:
        return QuantizedWeight(inner["handle"], *context)

    def numpy(self, *, force: bool = False) -> Any:
        return self.dequantize().numpy(force=force)

    def tolist(self) -> list[Any]:
        return self.dequantize().tolist()

    def share_memory_(self) -> Any:
        """It has no storage to move, and being constant needs none in common."""
        return self

    def _stable_hash_for_caching(self) -> str:
        return repr(self)

    def __deepcopy__(self, memo: Any) -> Any:
        return parameter_of(quantized_of(self), self.dtype, self.device)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """An empty tensor holds the dtype and the device, so that torch.load's map_location applies."""
        if type(self.handle) is not Tensor:  # torch.compile's stand-in, which it pickles for a cache's key
            return type(self), (self.handle, self._shape, self.dtype, self.is_transpose)
        like = torch.empty(0, dtype=self.dtype, device=self.device)
        return _pickling.reduce("torch.QuantizedWeight", {**quantized_of(self)._asdict(), "like": like})

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Any:
        like = state.pop("like")
        return parameter_of(Quantized(**state), like.dtype, like.device)

    def __repr__(self, *, tensor_contents: Any = None) -> str:
        return f"<QuantizedWeight {self._shape}{'.T' * self.is_transpose} {self.dtype} on {self.device}>"


def parameter_of(quantized: Quantized, dtype: torch.dtype, device: torch.device) -> QuantizedWeight:
    weight = QuantizedWeight(_handle(quantized, device), quantized.shape, dtype)
    parameter: QuantizedWeight = torch.nn.Parameter(weight, requires_grad=False)
    return parameter


def quantized_of(weight: QuantizedWeight) -> Quantized:
    held = _held(weight.handle)
    return held._replace(array=held.array.T) if weight.is_transpose else held
