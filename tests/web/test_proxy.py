"""The manual's set-up for single sign-on: a browser, a real oauth2-proxy, and a scripted identity provider."""

import re
import secrets
import tomllib

import httpx
from playwright.async_api import expect

from tests.support.browser import go
from tests.support.identity import IdentityProvider
from tests.support.processes import ROOT, Process, free_port, program
from tests.support.web import make_run, store

MANUAL = (ROOT / "docs/access.md").read_text()
CONFIG = re.search(r"```toml\n(.*?)```", MANUAL, re.S)[1]
FLAGS = re.search(r"^toolwatch serve (--user-header .*)", MANUAL, re.M)[1].split()


class Proxy(Process):
    """The manual's configuration, with this test's addresses, and without TLS."""

    def __init__(self, folder, toolwatch, provider):
        self.url = f"http://127.0.0.1:{free_port()}"
        addresses = {
            "https://login.example.com": provider.url,
            "https://toolwatch.example.com": self.url,
            "http://127.0.0.1:4319": toolwatch.web_url,
            "127.0.0.1:4180": self.url.removeprefix("http://"),
        }
        (config := folder / "proxy.toml").write_text(re.sub("|".join(addresses), lambda at: addresses[at[0]], CONFIG))
        env = {"OAUTH2_PROXY_CLIENT_SECRET": "secret", "OAUTH2_PROXY_COOKIE_SECRET": secrets.token_hex(16)}
        super().__init__([program("oauth2-proxy"), "--config", config, "--cookie-secure=false"], folder / "log", env)

    def ready(self):
        return httpx.get(f"{self.url}/ping").is_success


async def sign_in(page, email):
    await page.get_by_role("button", name="Sign in with").click()
    await page.get_by_label("Email").fill(email)
    await go(page, "Enter")


async def test_people_sign_in_through_the_proxy_and_decide_under_their_own_names(
    serve, start, browser, database, tmp_path
):
    toolwatch = serve("--roles", "web", *FLAGS, env={"TOOLWATCH_TOKEN": "for-scripts"})
    proxy = start(Proxy(tmp_path, toolwatch, start(IdentityProvider(tomllib.loads(CONFIG)["client_id"]))))
    (run,) = await store(database, make_run("search", "refund", flags=["policy-first"]))
    page, link = await browser.new_page(), f"{proxy.url}/trajectories/{run.id}#call-1"

    await page.goto(link)
    await sign_in(page, "eve@elsewhere.example")
    await expect(page.locator("body")).to_contain_text("Forbidden")
    await page.goto(link)
    await sign_in(page, "ana@example.com")
    await expect(page.locator("#call-1 pre").first).to_be_visible()

    await page.get_by_label("Note").fill("Typed before lunch.")
    await page.context.clear_cookies()
    await page.get_by_role("button", name="Confirm").click()
    await expect(page.get_by_role("status")).to_contain_text("Not saved: you are signed out.")
    await page.get_by_role("link", name="Sign in").click()
    await sign_in(page, "ana@example.com")
    await expect(page.get_by_label("Note")).to_have_value("Typed before lunch.")
    assert page.url == link
    await go(page, "c")

    api = f"/api/v1/trajectories/{run.id}"
    review = toolwatch.web.get(api, headers={"authorization": "Bearer for-scripts"}).json()["review"]
    assert (review["decision"], review["note"], review["by"]) == ("confirmed", "Typed before lunch.", "ana@example.com")

    claiming = {"headers": {FLAGS[1]: "ben@example.com"}, "data": {"note": "From Ben."}}
    assert (await (await page.request.post(f"{proxy.url}{api}/reviews", **claiming)).json())["by"] == "ana@example.com"
    await page.context.clear_cookies()
    assert (await page.request.post(f"{proxy.url}{api}/reviews", **claiming)).status == 403
