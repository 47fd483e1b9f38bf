"""Following a context as it changes."""

import pytest
from playwright.async_api import expect

pytestmark = pytest.mark.asyncio(loop_scope="package")


async def test_commits_arrive_live_and_after_a_break(site):
    site.expected_failures.add("net")
    writer = await site.service("writer")
    await writer.append("chat", "one")
    await site.open(id="chat")
    messages, live = site.page.locator(".parts"), site.page.locator(".live")
    await expect(live).to_have_text("Live")
    second = await writer.append("chat", "two")
    await expect(messages).to_have_text(["one", "two"])

    await site.stop()
    await expect(live).to_have_text("Connecting…")
    await writer.append("chat", "three")
    await writer.update("chat", lambda ctx: ctx.slots.update(n=4))
    await site.start()
    await expect(live).to_have_text("Live")
    await expect(messages).to_have_text(["one", "two", "three"])
    await expect(site.region("Slots")).to_contain_text('"n": 4')
    assert [url for url in site.requests if "/changes" in url][-1].endswith(f"since={second.tip}")

    await live.click()
    await writer.append("chat", "five")
    await expect(site.page.locator("output")).to_have_text("Version 4 of 5")
    await expect(messages).to_have_count(3)
    await site.press("Go live")
    await expect(messages).to_have_count(4)
    await expect(site.page.get_by_role("alert")).to_have_count(0)


async def test_a_redaction_or_a_delete_takes_the_text_off_the_page(site):
    site.expected_failures.add("404")
    await site.store.append("chat", "my key is sk-secret")
    await site.open(id="chat")
    page, messages = site.page, site.page.locator(".parts")
    await expect(page.locator(".live")).to_have_text("Live")
    await expect(messages).to_have_text(["my key is sk-secret"])
    await site.follow("History")
    await expect(page.locator(".commits li")).to_have_count(1)

    await site.store.redact("chat", "sk-secret")
    await expect(site.region("Version 1")).to_contain_text("my key is *********")
    assert "sk-secret" not in await page.content()
    await site.follow("Conversation")
    await site.store.append("chat", "thanks")
    await expect(messages).to_have_text(["my key is *********", "thanks"])

    await site.store.delete("chat")
    await expect(page.get_by_role("heading", name="This context was deleted")).to_be_visible()
    assert "thanks" not in await page.content()


async def test_a_reader_who_has_scrolled_up_is_left_there(site):
    await site.store.append("chat", *range(100))
    await site.open(id="chat")
    chat, messages = site.region("Conversation"), site.page.locator(".parts")
    await expect(messages.last).to_be_in_viewport()
    await site.store.append("chat", "followed")
    await expect(messages.filter(has_text="followed")).to_be_in_viewport()
    await chat.evaluate("(pane) => pane.scrollTo(0, 0)")
    await site.store.append("chat", "unseen")
    await expect(chat).to_contain_text("1 later of 102 messages")
    await expect(messages.filter(has_text="41")).to_be_in_viewport()
    await site.press("Last")
    await expect(messages.filter(has_text="unseen")).to_be_in_viewport()
