"""Time all-MiniLM-L6-v2 in clgemm.onnx and in ONNX Runtime with its default settings. It downloads 90 MB.

python benchmarks/onnx_models.py
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import clgemm

SHAPES = [(1, 8), (1, 16), (1, 32), (1, 128), (1, 512), (8, 32), (8, 512), (32, 128)]
ROUNDS, ROUND_SECONDS = 5, 0.15
# ONNX Runtime's threads spin for a while after a run.
PAUSE_SECONDS = 0.2


def best_of_a_round(run: Callable[[], object]) -> float:
    time.sleep(PAUSE_SECONDS)
    seconds: list[float] = []
    while sum(seconds) < ROUND_SECONDS or len(seconds) < 2:
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def main() -> None:
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model, session = clgemm.onnx.Model(path), onnxruntime.InferenceSession(path)
    print(f"{clgemm.default_device().name}, ONNX Runtime {onnxruntime.__version__}")
    print("batch  tokens  clgemm, ms  ONNX Runtime, ms  ratio")
    for batch, tokens in SHAPES:
        ids = np.random.default_rng(0).integers(2000, 9000, (batch, tokens))
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        sides = partial(model.run, feeds), partial(session.run, None, feeds)
        np.testing.assert_allclose(sides[0]()["last_hidden_state"], sides[1]()[0], atol=1e-4)
        ours, theirs = 1e3 * np.min([[best_of_a_round(run) for run in sides] for _ in range(ROUNDS)], 0)
        print(f"{batch:5}  {tokens:6}  {ours:10.2f}  {theirs:16.2f}  {ours / theirs:5.2f}", flush=True)


if __name__ == "__main__":
    main()
