"""Python's agent clients against the simulated engine, with default settings apart from URL, key and model."""

import unittest

SUITES = ["responses_api", "messages_api", "frameworks"]


def load_tests(loader: unittest.TestLoader, *_: object) -> unittest.TestSuite:
    return loader.loadTestsFromNames(SUITES)
