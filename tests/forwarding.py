"""Runs the tests that need the virtual GPU in a second pytest, which `tcgen05 run` starts once.

Such a test takes the `virtual_gpu` fixture, or is marked `gpu(or_virtual=True)` on a machine with no GPU. The first
pytest sends its name down a pipe, and shows the reports that come back as if it had run the test itself.
"""

import functools
import multiprocessing
import os
import subprocess
import sys
import tempfile
from multiprocessing.connection import Connection

import pytest

from tcgen05.runtime import Gpu
from tcgen05.virtual import settings

_PIPE = "TCGEN05_TEST_PIPE"


def pytest_configure(config):
    if settings.is_active() and _PIPE in os.environ:
        config.pluginmanager.register(Child(config, Connection(int(os.environ.pop(_PIPE)))))
    elif not settings.is_active():
        config.pluginmanager.register(Parent())


def needs_virtual_gpu(item):
    marker = item.get_closest_marker("gpu")
    return "virtual_gpu" in item.fixturenames or (marker and marker.kwargs.get("or_virtual") and Gpu.find() is None)


class Parent:
    child = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item, nextitem):
        if not needs_virtual_gpu(item):
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in self.reports_of(item):
            item.ihook.pytest_runtest_logreport(report=report)
        item.session._setupstate.teardown_exact(nextitem)  # ends the fixtures of a module that this test was last in
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def reports_of(self, item):
        if self.child is None:
            self.start(item.config.rootpath)
        try:
            self.pipe.send([node.name for node in item.listchain() if node.nodeid.startswith("tests/")])
            return [item.ihook.pytest_report_from_serializable(config=item.config, data=x) for x in self.pipe.recv()]
        except (EOFError, OSError):
            self.child.wait()
            self.output.seek(0)
            self.child, reason = None, f"pytest ended on the virtual GPU:\n{self.output.read()[-5000:]}"
            return [pytest.TestReport(item.nodeid, item.location, {}, "failed", reason, "call")]

    def start(self, root):
        self.pipe, far_end = multiprocessing.Pipe()
        self.output = tempfile.TemporaryFile("w+")  # noqa: SIM115
        command = [sys.executable, "-m", "tcgen05", "run", "--arch", "sm_90a", "--sms", "4", "--strict"]
        # The DSL keeps the first architecture that it finds, and a test may be posing as another GPU just then.
        environment = {"PYTEST_ADDOPTS": "", "CUTE_DSL_ARCH": "sm_90a"}
        with far_end:
            self.child = subprocess.Popen(
                [*command, "-m", "pytest", "-p", "no:cacheprovider"],
                cwd=root,
                env={**os.environ, **environment, _PIPE: str(far_end.fileno())},
                pass_fds=[far_end.fileno()],
                stdout=self.output,
                stderr=subprocess.STDOUT,
            )

    def pytest_unconfigure(self):
        if self.child:
            self.pipe.close()
            self.child.wait()


@functools.cache
def children(collector):
    return {node.name: node for node in collector.ihook.pytest_make_collect_report(collector=collector).result}


class Child:
    def __init__(self, config, pipe):
        self.config, self.pipe, self.reports = config, pipe, []
        os.set_inheritable(pipe.fileno(), False)

    def pytest_collection(self, session):
        session.perform_collect(genitems=False)  # a file is collected when it is first asked for
        return True

    def pytest_collection_modifyitems(self, items):
        (self.top,) = items
        children(self.top)  # finds the top folder's fixtures, which pytest forgets when collection ends

    def pytest_runtestloop(self, session):
        while True:
            try:
                node, names = self.top, self.pipe.recv()
            except EOFError:
                return True
            for name in names:
                node = children(node)[name]
            node.ihook.pytest_runtest_protocol(item=node, nextitem=session)  # keeps the session's fixtures
            self.pipe.send(self.reports)
            self.reports.clear()

    def pytest_runtest_logreport(self, report):
        self.reports.append(self.config.hook.pytest_report_to_serializable(config=self.config, report=report))
