import contextlib
import io
import json

import pytest

from vael_lib.logic import compiler, text
from vael_lib.logic.child import compilation


@pytest.fixture
def in_process(monkeypatch):
    """Compile in this process, for tests that go through many harmless programs."""

    def run(request, limits):
        fields = json.loads(request)
        with contextlib.redirect_stderr(io.StringIO()):
            return compilation.Compilation(**fields | {"limits": limits}).answer().encode()

    monkeypatch.setattr(compiler, "_run", run)


@pytest.fixture(autouse=True)
def fresh_process_state():
    """Nothing has been said or compiled yet, except what the cache on disk holds."""
    text.say_once.cache_clear()
    compiler.request.cache_clear()
