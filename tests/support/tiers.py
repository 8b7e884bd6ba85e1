"""Putting some of a test's parameters in a tier of docs/testing.md."""

import pytest


def thorough(*values, **options):
    return pytest.param(*values, marks=pytest.mark.thorough, **options)
