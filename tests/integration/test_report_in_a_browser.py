def test_the_page_is_self_contained_and_fits_a_narrow_viewer(page, hacked_run):
    (_, audit, _), fetched = hacked_run, []
    page.on("request", lambda request: fetched.append(request.url))
    page.set_viewport_size({"width": 560, "height": 800})
    page.goto((audit.run_dir / "report.html").as_uri())
    assert len(fetched) == 1 and page.evaluate("document.documentElement.scrollWidth") <= 560
    assert "What to do next" in page.locator(".lead").inner_text()
    assert {"peak", "alarm", "advice"} <= set(page.locator("svg .label").all_text_contents())
    assert page.locator("svg .witness").count() == 2
    assert page.locator("tr.key").filter(has_text="witness").count() == 2
