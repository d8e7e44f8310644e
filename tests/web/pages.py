"""Helpers for tests that drive a browser."""

PHONE = {"width": 375, "height": 740}


def open_page(page, client, path):
    """Wait until the page's charts are drawn, and return the server's response."""
    response = page.goto(f"{client.base_url}{path}")
    assert response.ok
    page.wait_for_selector(".chart:not(.drawn)", state="detached")
    return response


def get_column_texts(page, table, column_number):
    return page.locator(f"#{table} tbody td:nth-child({column_number})").all_inner_texts()
