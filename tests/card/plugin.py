"""Makes pytest keep to a deadline, and go on after a test that hangs or leaves the card's context broken."""

import faulthandler
import os
import re
import sys
import time

import pytest

import lanewise as lw
from card.choice import most_telling_first, needs_it_alone, uses_the_card

NOT_REACHED = "the time ran out"
INCOMPLETE = 10
"""The exit status if nothing failed, but the time ran out."""
_DEVELOPMENT_ONLY = re.compile(r"No module named '(jupyter_client|IPython|distributed|dask|clang|grimp)\W")
GRACE = 30
"""Seconds past the deadline for the tests that are running."""
_stderr = pytest.StashKey[int]()


def pytest_addoption(parser):
    parser.addoption("--deadline", type=float, required=True, help="the Unix time after which no test starts")
    parser.addoption("--hang-after", type=float, default=90, help="the seconds after which a test's worker is ended")
    parser.addoption("--alone", action="store_true", help="the tests that need the card to themselves, and no others")
    parser.addoption("--first", type=int, help="only this many tests")


def pytest_configure(config):
    config.stash[_stderr] = os.dup(sys.__stderr__.fileno())
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_Reporter(config))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if report.failed and (missing := _DEVELOPMENT_ONLY.search(str(report.longrepr))):
        report.outcome, report.longrepr = "skipped", (str(collector.path), 0, f"Skipped: there is no {missing[1]}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """`lw.load_cuda` imports libclang only when it is called."""
    try:
        return (yield)
    except ImportError as error:
        if missing := _DEVELOPMENT_ONLY.search(str(error.__cause__)):
            pytest.skip(f"there is no {missing[1]}")
        raise


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    chosen = [item for item in items if uses_the_card(item) and needs_it_alone(item) == config.option.alone]
    items[:] = most_telling_first(chosen)[: config.option.first]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A worker that ends counts as a failure of its test, and xdist starts another."""
    option = item.config.option
    if (left := option.deadline - time.time()) <= 0:
        item.add_marker(pytest.mark.skip(reason=NOT_REACHED))
    # No signal interrupts a wait in the driver, so a thread of faulthandler's does this.
    limit = min(option.hang_after, max(left, 0) + GRACE)
    faulthandler.dump_traceback_later(limit, exit=True, file=item.config.stash[_stderr])
    try:
        result = yield
        _leave_if_broken()
        return result
    finally:
        faulthandler.cancel_dump_traceback_later()


def _leave_if_broken():
    """After a fault on the card, every later test of this process would fail too."""
    try:
        lw.synchronize()
    except lw.TargetError:
        os._exit(1)
    except lw.KernelError:
        pass


class _Reporter:
    def __init__(self, config):
        self._config, self._not_reached = config, 0

    def _say(self, text):
        self._config.pluginmanager.get_plugin("terminalreporter").write_line(text)

    def pytest_runtest_logreport(self, report):
        self._not_reached += report.skipped and NOT_REACHED in str(report.longrepr)
        if report.failed:
            # At once, since a run that is killed prints no summary.
            self._say(f"FAILED {report.nodeid}")

    def pytest_sessionfinish(self, session):
        if self._not_reached:
            self._say(f"{self._not_reached} tests did not run, because {NOT_REACHED}")
            session.exitstatus = session.exitstatus or INCOMPLETE
