"""A pytest plugin for `make test-lowest`: a test that stops at a framework which is not installed is skipped."""

import re

import pytest

LEFT_OUT = "tensorflow|tensorflow_datasets|keras|mindspore|datasets|xxhash|pandas"
MISSING = re.compile(rf"^E .*(?:No module named .?'|this needs )({LEFT_OUT})\b", re.MULTILINE)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return skip_if_missing((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return skip_if_missing((yield))


def skip_if_missing(report):
    if report.failed and (missing := MISSING.search(report.longreprtext)):
        report.outcome, report.longrepr = "skipped", (report.fspath, 0, f"needs {missing[1]}")
    return report
