def pytest_configure(config):
    config.addinivalue_line(
        "markers", "pytorch: needs PyTorch and the formats' packages; run with -m pytorch"
    )


def pytest_collection_modifyitems(config, items):
    """Any other -m leaves these tests out, whether or not it mentions them."""
    if "pytorch" not in config.option.markexpr:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("pytorch")])
        items[:] = [item for item in items if not item.get_closest_marker("pytorch")]
