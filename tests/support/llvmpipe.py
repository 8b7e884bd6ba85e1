"""The tests that cannot hold on Mesa's emulated GPU, by the reason."""

UNFIT = {
    "it has no float64": """test_every_dtype_argument_and_every_out test_numpys_matmul_tests_pass
        test_calls[cpu-realloc] test_calls[small_gpu-clWaitForEvents] test_the_interpreters_allocations
        test_examples_run[clgemm.matmul] test_examples_run[clgemm.dask.search]
        test_bad_arguments[<lambda>-TypeError-float64,""",
    "it takes no product that is long enough": """test_spans_and_descriptions test_long_work
        test_a_long_product_is_interrupted""",
    "it flushes subnormal numbers": "test_activations_are_quantized_bit_for_bit",
    "it keeps an index in many small buffers": "test_adding_one_at_a_time_seldom_copies",
    "it is a last resort itself": "test_only_a_sound_gpu_outranks_a_working_device",
    "its driver keeps references, and has codes, of its own": """test_a_limit_on_the_address_space
        test_our_pool_leaves_exported_memory_alone""",
    "its rules choose no dot products": """test_w4a8_at_the_edges[w4a8_tiled
        test_extreme_scales_in_w4a8[w4a8_tiled test_w4a8_takes_the_largest_codes_and_zero_points""",
    "its rules choose the kernel that the tuning file names": """test_a_stored_choice_serves_nearby_shapes
        test_a_kernel_that_no_longer_exists test_a_damaged_file_gives_one_warning
        test_a_layers_choice_is_kept_apart""",
}


def why_unfit(test_name):
    return next((why for why, starts in UNFIT.items() if test_name.startswith(tuple(starts.split()))), None)
