import threading

import pytest

from monitor.judge import errors
from monitor.rubric import load_rubrics
from tests.support.judging import RUBRIC, Rig
from tests.support.provider import Provider, verdicts


@pytest.fixture
def provider(start):
    return start(Provider())


@pytest.fixture
def held(provider):
    """The provider answers only once this is set."""
    release = threading.Event()
    provider.script = lambda request: release.wait(120) and verdicts(request)
    yield release
    release.set()


@pytest.fixture
async def rig(database, provider, tmp_path):
    rig = Rig(database, provider, tmp_path / "rubrics")
    yield rig
    await rig.stop()


@pytest.fixture
def rubric(tmp_path):
    (tmp_path / "refunds.yaml").write_text(RUBRIC)
    return load_rubrics(tmp_path / "refunds.yaml")[0]


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr(errors, "_FIRST_PAUSE_SECONDS", 0.02)
    monkeypatch.setattr(errors, "_LONGEST_PAUSE_SECONDS", 0.1)
