import re

import pytest
from playwright.async_api import async_playwright, expect

from tests.gateway.desk import LONG_ID, MARKUP
from tests.gateway.talking import TOKENS, approval_of, events, submit
from tests.support.programs import CHROMIUM_FLAGS, free_port, program
from tests.support.waiting import next_event

pytestmark = pytest.mark.slow

expect.set_options(timeout=20_000)


@pytest.fixture
async def page():
    """Fails if a script does, or if anything is loaded from outside."""
    faults = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=program("chromium"), args=CHROMIUM_FLAGS
        )
        page = await browser.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on(
            "console", lambda line: "Content Security Policy" in line.text and faults.append(line)
        )
        page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r.url))
        yield page
        await browser.close()
    assert faults == []


async def assert_all_is_text(page):
    assert await page.locator("main :is(img, b, i, script)").count() == 0
    assert (await page.title()).endswith("toolbus")


async def test_a_run_is_started_streamed_approved_and_finished(http, page, tmp_path):
    await page.goto(str(http.base_url))
    await expect(page.get_by_text("No runs yet")).to_be_visible()
    await page.get_by_role("link", name="Talk to an agent").press("Enter")
    await expect(page.get_by_label("Message")).to_be_focused()
    await page.get_by_label("Message").fill(f"Pay when {tmp_path / 'go'}")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("log")).to_contain_text("Thinking")

    await page.get_by_role("link", name="Open run").click()
    await expect(page.get_by_text("Thinking", exact=True)).to_be_visible()
    await expect(page.get_by_role("status")).to_have_text("running")
    (tmp_path / "go").touch()
    card = page.get_by_label("Approval of pay")
    for shown in (MARKUP.replace('"', '\\"') + r"\u{202e}", str(LONG_ID)):
        await expect(card).to_contain_text(shown)
    await expect(page.locator("#waiting")).to_have_text("1")
    await assert_all_is_text(page)

    await card.get_by_label("Reason").fill("<b>Known</b> payee")
    for key in ("Tab", "Tab", "Enter"):
        await page.keyboard.press(key)
    await expect(page.get_by_role("status")).to_have_text("completed")
    await expect(page.get_by_text(f"ok: {MARKUP} | ok: paid")).to_be_visible()
    lanes = page.locator("details")
    await expect(lanes).to_have_text(
        [re.compile(f"^{n}") for n in ("Turn 1", "echo", "pay", "Turn 2")]
    )
    for lane in await lanes.all():
        await lane.locator("summary").press("Enter")
    await expect(lanes.nth(1).get_by_text(MARKUP, exact=True)).to_be_visible()
    await expect(lanes.nth(2)).to_contain_text("decided by local: <b>Known</b> payee")
    phases = await lanes.nth(2).locator(".span").evaluate_all("all => all.map(e => e.classList[1])")
    assert phases == ["queued", "awaiting_approval", "queued", "running"]
    await assert_all_is_text(page)

    await page.get_by_role("link", name="Tools").click()
    await expect(page.get_by_role("row").nth(1)).to_contain_text("Says it <i>again</i>.")
    await page.get_by_label("Filter").fill("nothing like it")
    await expect(page.get_by_text("No tools match")).to_be_visible()
    await page.get_by_role("link", name="Talk").click()
    await expect(page.get_by_role("log")).to_contain_text(f"ok: {MARKUP}")
    await assert_all_is_text(page)


async def test_the_timeline_can_be_drawn_after_any_event(http, client, page):
    run = await submit(http, "Pay.")
    await client.decide((await approval_of(http, run))["id"], True)
    told = [event async for event in events(http, run)]
    await page.goto(str(http.base_url))

    frames = await page.evaluate(
        """async events => {
          const story = new (await import('./console/story.js')).Story()
          const chart = (await import('./console/waterfall.js')).waterfall()
          return events.map(event => {
            story.apply(event)
            chart.draw(story, event.at)
            return [...chart.querySelectorAll('.badge')].map(badge => badge.textContent)
          })
        }""",
        told,
    )

    assert ["ok", "queued"] in frames
    assert frames[-1] == ["ok"] * 4


async def test_signing_in_denying_from_the_inbox_and_the_theme(guarded, client, page):
    handle = await client.submit("desk", f"Pay {MARKUP}")
    await page.goto(str(guarded.base_url))
    await page.get_by_label("Token").fill("wrong")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("not known")
    await page.get_by_label("Token").fill(TOKENS[0]["token"])
    await page.keyboard.press("Enter")

    await expect(page.get_by_role("row").nth(1)).to_contain_text(f"awaiting approvalPay {MARKUP}")
    await assert_all_is_text(page)
    await page.get_by_label("Status").select_option("failed")
    await expect(page.get_by_text("No runs match")).to_be_visible()
    await page.get_by_role("link", name="Approvals").click()
    await page.get_by_role("button", name="Deny").click()
    await expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert (await handle.result()).calls[1].error.startswith("admin denied")

    await page.get_by_role("button", name="Dark").click()
    await page.reload()
    await expect(page.locator("body")).to_have_css("background-color", "rgb(16, 18, 23)")
    await page.goto(f"{guarded.base_url}/#/runs/{'0' * 20}-{'0' * 12}")
    await expect(page.get_by_role("alert")).to_contain_text("There is no run")


async def test_a_page_outlives_its_gateway_and_cancels_a_run(open_gateway, client, page):
    port, handle = free_port(), await client.submit("desk", "Pay.")
    await next_event(handle, "approval_requested")
    async with open_gateway(port=port) as http:
        await page.goto(f"{http.base_url}/#/runs/{handle.id}")
        await expect(page.get_by_role("status")).to_have_text("awaiting approval")
    await expect(page.get_by_role("alert")).to_contain_text("Trying again")

    async with open_gateway(port=port):
        await page.get_by_role("button", name="Cancel run").click()
        await expect(page.get_by_role("status")).to_have_text("cancelled")
        await expect(page.locator("details")).to_have_count(3)
