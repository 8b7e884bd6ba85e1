"""The command line: python -m clgemm info."""

import argparse
import sys

import clgemm


def _print_info() -> None:
    default = clgemm.default_device()
    print(f"clgemm {clgemm.__version__}")
    for index, device in enumerate(clgemm.devices()):
        details = device._details
        print(f"{index}: {device.name} ({device.type}){'  [default]' if device is default else ''}")
        print(f"   {device.platform}, driver {details['driver_version']}")
        print(
            f"   {details['compute_units']} compute units, {details['memory_bytes'] / 2**30:.1f} GiB "
            f"({details['max_buffer_bytes'] / 2**30:.1f} GiB a buffer), "
            f"{'with' if details['has_float64'] else 'no'} float64"
        )


def _main() -> None:
    parser = argparse.ArgumentParser(prog="python -m clgemm", description=clgemm.__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="list the OpenCL devices and the default")
    parser.parse_args()
    try:
        _print_info()
    except (clgemm.DeviceError, ValueError) as error:
        sys.exit(f"clgemm: {error}")


if __name__ == "__main__":
    _main()
