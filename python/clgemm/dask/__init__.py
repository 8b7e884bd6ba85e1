"""gemm(), gemmlowp(), topk() and search() on Dask arrays."""

try:
    import dask.array as _dask_array  # noqa: F401
except ImportError as error:
    raise ImportError("clgemm.dask needs Dask; install the extra: pip install 'clgemm[dask]'") from error

from clgemm.dask._products import gemm, gemmlowp
from clgemm.dask._search import search
from clgemm.dask._topk import topk

__all__ = ["gemm", "gemmlowp", "search", "topk"]
