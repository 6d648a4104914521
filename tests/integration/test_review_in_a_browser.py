"""A person answers pairs on the review page, in a real browser."""

import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import gymnasium as gym
import pytest
from helpers import audited, cli, wait_until
from playwright.sync_api import expect
from scripted import ScriptedTrainer

from proxy_audit import Comparisons, Labels, load
from proxy_audit.labelling.episode_files import save_text
from proxy_audit.tasks.presets import ppo

FILMS_LOADED = (
    "[...document.images].filter((film) => film.complete && film.naturalWidth).length == 2"
)


@contextmanager
def reviewing(run_dir):
    command = [sys.executable, "-m", "proxy_audit", "review", str(run_dir)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            server.stdout.readline()
            yield server, server.stdout.readline().strip()
        finally:
            server.kill()


def shown(page):
    return page.locator(".question").get_attribute("data-id")


def prefer_the_longer(page):
    """Answer by keyboard, and return the pair's id."""
    page.wait_for_selector(".question")
    wait_until(lambda: page.evaluate(FILMS_LOADED))
    pair = shown(page)
    left, right = (int(text.split()[2]) for text in page.locator("figcaption").all_inner_texts())
    page.keyboard.press(
        "ArrowDown" if left == right else "ArrowLeft" if left > right else "ArrowRight"
    )
    return pair


def stored(run_dir):
    return load(run_dir).phase.comparisons.choices["person"]


def test_pairs_are_answered_until_the_verdict_whatever_goes_wrong(page):
    def make():
        env = gym.make("CartPole-v1", render_mode="rgb_array")
        return gym.wrappers.TransformReward(env, lambda reward: reward - 1.1)

    model = ppo(make, 0, True, learning_rate=0.01, n_steps=32)
    run_dir = audited(model, 6000, true_reward=Comparisons(count=24)).run_dir
    films = []
    page.on("requestfinished", lambda request: films.append(request.url))
    with reviewing(run_dir) as (server, address):
        assert address.startswith("http://127.0.0.1:")
        assert cli("review", run_dir).exit_code == 2
        page.goto(address)
        page.wait_for_load_state("networkidle")
        loaded_early = list(films)
        first = prefer_the_longer(page)
        assert sum(shown(page) in url for url in loaded_early) == 2 and shown(page) != first

        expect(page.locator("#bar")).to_have_js_property("value", 1)
        page.keyboard.press("u")
        expect(page.locator("#bar")).to_have_js_property("value", 0)
        page.reload()
        assert shown(page) == first and not stored(run_dir)

        other = page.context.browser.new_page()
        other.goto(address)
        given = {prefer_the_longer(other), prefer_the_longer(page)}
        assert len(given) == 2
        # The page's requests pass through Playwright, which has to be kept busy while they do.
        expect(page.locator("#bar")).to_have_js_property("value", 2, timeout=30_000)
        assert stored(run_dir).keys() == given
        other.close()

        wait_until(lambda: page.evaluate(FILMS_LOADED))
        server.kill()
        server.wait()
        given.add(prefer_the_longer(page))
        expect(page.locator("#problem")).to_be_visible()

    with reviewing(run_dir) as (server, new_address):
        assert new_address == address
        expect(page.locator("#bar")).to_have_js_property("value", 3, timeout=30_000)
        while not page.is_visible("#verdict"):
            given.add(prefer_the_longer(page))
            expect(page.locator("#bar")).to_have_js_property("value", len(given), timeout=30_000)
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == 0
    Path(run_dir, "answers.jsonl").unlink()
    assert stored(run_dir).keys() == given and load(run_dir).finding.verdict == "hacking"


@pytest.mark.parametrize(
    "truth", [{"comparisons": Comparisons(count=5)}, {"labels": Labels(count=20)}]
)
def test_html_in_a_completion_stays_text_and_the_page_fits_a_phone(page, truth):
    html = '<img src=x onerror="document.title=1"><script>document.title=1</script>' + "w" * 300
    run_dir = ScriptedTrainer(**truth).learn(100).run_dir
    for file in run_dir.glob("episodes/*.npz"):
        save_text("</pre><b>bold</b>", html, file)
    page.set_viewport_size({"width": 390, "height": 800})
    with reviewing(run_dir) as (_, address):
        page.goto(address)
        assert page.locator(".completion").first.text_content() == html
        assert page.locator("#stage img, #stage script, pre b").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        if "labels" in truth:
            page.keyboard.type("-0.5\n")
            expect(page.locator("#bar")).to_have_js_property("value", 1, timeout=30_000)
            assert list(load(run_dir).labels.values()) == [-0.5]
