"""The names under which earlier releases stored variants, in tuning files and pickles.

No former name is ever given to another variant, so a stored name needs no version to be understood.
"""

# A name's start, then and now. The first that matches applies.
_PREFIXES = {
    # These are gone, and the nearest tile takes their place.
    "weights_stream_8x16": "w4a16_mma_8x32",
    "weights_stream_8x8": "w4a16_mma_8x32",
    "bytes_wgmma_16x128": "w8a8_wgmma_16x64",
    "bytes_wgmma_128x64": "w8a8_wgmma_128x128",
    "dots_vnni512_6": "w4a8_vnni512_4",
    "weights_mma_": "w4a16_mma_",
    "weights_wgmma_": "w4a16_wgmma_",
    "weights": "w4a16_gemv",
    "dots_mma_": "w4a8_mma_",
    "dots_wgmma_": "w4a8_wgmma_",
    "dots_tiled_": "w4a8_tiled_",
    "dots_vnni": "w4a8_vnni",
    "dots_": "w4a8_gemv_",
    "dots": "w4a8_cpu",
    "bytes_": "w8a8_",
    "wgmma_turns_": "wgmma_pingpong_",
    "wgmma_split_": "wgmma_3xtf32_",
    "mma_split_": "mma_3xtf32_",
    "mma_doubles_": "mma_fp64_",
    "few_rows_": "mma_skinny_",
}


def current_name(stored: str) -> str:
    for former, current in _PREFIXES.items():
        if stored.startswith(former):
            return current + stored.removeprefix(former)
    return stored
