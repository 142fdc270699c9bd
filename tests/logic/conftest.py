import json

import pytest

from vael_lib.logic import compiler
from vael_lib.logic.child import job


@pytest.fixture
def in_process(monkeypatch):
    """Compile in this process, for tests that go through many harmless programs."""

    def run(request, limits):
        fields = json.loads(request)
        return job.Job(**fields | {"limits": limits}).answer().encode()

    monkeypatch.setattr(compiler, "_run", run)
