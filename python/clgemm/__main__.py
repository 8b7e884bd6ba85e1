"""The command line: python -m clgemm info | bench | tune."""

import argparse
import re
import sys

import clgemm
from clgemm import _bench, _core, _tuning_file


def _print_info() -> None:
    default = clgemm.default_device()
    print(f"clgemm {clgemm.__version__}")
    listed: dict[int | str, clgemm.Device] = dict(enumerate(clgemm.devices()))
    if default._cuda_ordinal is not None:
        listed[f"cuda:{default._cuda_ordinal}"] = default
    for index, device in listed.items():
        details = device._details
        print(f"{index}: {device.name} ({device.type}){'  [default]' if device is default else ''}")
        print(f"   {device.platform}, driver {details['driver_version']}")
        print(
            f"   {details['compute_units']} compute units, {details['memory_bytes'] / 2**30:.1f} GiB "
            f"({details['max_buffer_bytes'] / 2**30:.1f} GiB a buffer), "
            f"{'with' if details['has_float64'] else 'no'} float64"
        )
    if omissions := _core.omissions():
        print(f"Left out: {omissions}")


def _print_tuning(options: argparse.Namespace) -> None:
    settings = {"precision": options.precision, "weight_bits": options.weight_bits}
    for result in clgemm.tune(options.shapes, options.dtype, **settings):
        case = "x".join(map(str, result.shape)) + (", b prepared" if result.prepared else "")
        now, before = result.seconds * 1e6, result.seconds_before * 1e6
        print(f"{case:32}{result.kernel:28}{now:10.0f} us, was {before:.0f}")
    print(f"Stored in {_tuning_file.path_of(clgemm.default_device())}")


def _shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\d+([x,]\d+){2,3}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not MxNxK or MxNxKxBATCHES")
    return tuple(map(int, re.split("[x,]", text)))


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m clgemm", description=clgemm.__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    info = commands.add_parser("info", help="list the OpenCL devices and the default")
    info.set_defaults(run=lambda _: _print_info(), device=None)

    bench = commands.add_parser("bench", help="time a device beside NumPy")
    bench.add_argument("--size", type=int, default=2048, help="of the square products (default: 2048)")
    bench.set_defaults(run=lambda options: _bench.print_comparison(options.size))

    tune = commands.add_parser("tune", help="time every kernel on some shapes, and store the winners")
    usual = [(size,) * 3 for size in (256, 512, 1024, 2048)] + [(1, 4096, 4096), (16, 4096, 4096)]
    tune.add_argument(
        "shapes", nargs="*", type=_shape, default=usual, metavar="MxNxK", help="default: six usual shapes"
    )
    tune.add_argument("--dtype", default="float32", help="default: float32")
    tune.add_argument("--precision", default="highest", choices=["highest", "high", "fast"])
    tune.add_argument("--weight-bits", type=int, help="tune quant.linear, for weights of this many bits")
    tune.set_defaults(run=_print_tuning)

    for command in (bench, tune):
        command.add_argument("--device", help="an index, 'gpu', 'cpu', 'cuda' or part of a name")
    return parser.parse_args()


def _main() -> None:
    options = _parse_arguments()
    try:
        clgemm.set_default_device(options.device)
        options.run(options)
    except (clgemm.DeviceError, MemoryError, OSError, TypeError, ValueError) as error:
        sys.exit(f"clgemm: {error}")


if __name__ == "__main__":
    _main()
