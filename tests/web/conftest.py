from contextlib import AsyncExitStack

import httpx
import pytest
from playwright.async_api import async_playwright

from monitor.runtime.rubrics import LiveRubrics
from monitor.settings import Settings
from monitor.web import create_app
from tests.support.processes import program
from tests.support.web import RUBRIC


@pytest.fixture
def rubric_file(tmp_path):
    path = tmp_path / "refunds.yaml"
    path.write_text(RUBRIC)
    return path


@pytest.fixture
async def connect(database, open_history, rubric_file):
    """Makes a client of the pages and the API, served in this process with these settings, on each database."""
    async with AsyncExitStack() as stack:

        def client(peer="127.0.0.1", database=database, **settings):
            app = create_app(Settings(**settings), database, open_history(database), LiveRubrics(rubric_file))
            made = httpx.AsyncClient(transport=httpx.ASGITransport(app, client=(peer, 1)), base_url="http://localhost")
            stack.push_async_callback(made.aclose)
            return made

        yield client


@pytest.fixture
def web(connect):
    return connect(judge_model="openai/judge")


def _person(name):
    @pytest.fixture
    def client(connect):
        """Someone whom a proxy has signed in, on a replica of their own."""
        web = connect(user_header="X-User", trusted_proxy=("127.0.0.1",), judge_model="openai/judge")
        web.headers["X-User"] = name
        return web

    return client


ana, ben = _person("Ana"), _person("Ben")


@pytest.fixture
async def browser():
    async with async_playwright() as playwright:
        # The shell is the same engine, and does not spend seconds on drawing a browser's own windows.
        path = program("chromium-headless-shell", "chromium", "chromium-browser", "chrome")
        chromium = await playwright.chromium.launch(executable_path=path)
        yield chromium
        await chromium.close()
