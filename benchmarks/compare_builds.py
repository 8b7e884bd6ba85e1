"""Show whether a change loses speed or changes bits: time two builds of clgemm in turn, on the same cases.

Each folder holds a built clgemm package, as after `pip install --no-deps --target FOLDER .`.
"""

import argparse
import multiprocessing
import sys
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any

from report import Timing, exit_if_any_failed, print_header, print_row, surviving_failure

NOTABLE_RATIO = 1.03


def _in_worker(folder: str, function: str, *arguments: str) -> Any:
    if folder not in sys.path[:1]:
        sys.path.insert(0, folder)
    import build_cases

    return getattr(build_cases, function)(*arguments)


class Build:
    """A process that imports clgemm from a folder, and runs the functions of build_cases.py."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def start(self, function: str, *arguments: str) -> Future[Any]:
        return self._process.submit(_in_worker, str(self.folder), function, *arguments)


def _on_both(builds: list[Build], function: str, *arguments: str) -> list[Any]:
    futures = [build.start(function, *arguments) for build in builds]
    return [future.result() for future in futures]


def _race(builds: list[Build], section: str, case: str, rounds: int) -> list[Timing]:
    """Only one build runs at a time, and each goes first in every other round."""
    samples: dict[Build, list[float]] = {build: [] for build in builds}
    for build in builds:
        build.start("warm_up", section, case).result()
    for turn in range(rounds):
        for build in reversed(builds) if turn % 2 else builds:
            samples[build].append(build.start("take_turn", section, case).result())
    return [Timing.of(times) for times in samples.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", type=Path, metavar="OLD_DIR")
    parser.add_argument("new", type=Path, metavar="NEW_DIR")
    parser.add_argument("sections", nargs="*", help="which cases to run (default: all)")
    parser.add_argument("--rounds", type=int, default=10, help="samples of each build (default: 10)")
    options = parser.parse_intermixed_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    for folder in (options.old, options.new):
        if not (folder / "clgemm" / "__init__.py").is_file():
            parser.error(f"{folder} holds no clgemm package")
    builds = [Build(options.old), Build(options.new)]
    (old_file, old_device, sections), (new_file, new_device, _) = _on_both(builds, "describe")
    if not sections.keys() >= set(options.sections):
        parser.error(f"the sections are {', '.join(sections)}")
    print(f"Old: {Path(old_file).parent}, on {old_device}\nNew: {Path(new_file).parent}, on {new_device}")

    print_header("Two builds, in microseconds", ["Case", "Old", "New", "New time over old", "Bytes"])
    slower, different = [], []
    for section in options.sections or sections:
        for case in sections[section]:
            label = f"{section}: {case}"
            with surviving_failure(label):
                is_equal = len(set(_on_both(builds, "digest", section, case))) == 1
                old, new = _race(builds, section, case, options.rounds)
                ratio = new.seconds / old.seconds
                print_row([label, old, new, f"{ratio:.3f}", "equal" if is_equal else "DIFFERENT"])
                slower += [label] * bool(ratio > NOTABLE_RATIO)
                different += [label] * (not is_equal)
    print(f"\nOver {NOTABLE_RATIO - 1:.0%} slower: {'; '.join(slower) or 'none'}")
    print(f"Different bytes: {'; '.join(different) or 'none'}")
    exit_if_any_failed()


if __name__ == "__main__":
    main()
