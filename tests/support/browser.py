"""Pages in Chromium."""

from playwright.async_api import expect

expect.set_options(timeout=60_000)


async def open_page(browser, toolwatch, **options):
    """Its `complaints` are script errors, breaches of the content policy, and requests to other hosts."""
    page = await browser.new_page(base_url=toolwatch.web_url, **options)
    page.set_default_timeout(60_000)
    page.complaints = []
    page.on("pageerror", lambda error: page.complaints.append(error))
    page.on("console", lambda message: message.type == "error" and page.complaints.append(message.text))
    page.on("request", lambda request: request.url.startswith(toolwatch.web_url) or page.complaints.append(request.url))
    return page


async def go(page, key):
    """Presses a key that loads a page."""
    async with page.expect_navigation():
        await page.keyboard.press(key)
