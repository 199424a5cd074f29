"""Hand a page to the user's browser."""

import os
import sys
import webbrowser


def open_in_browser(url: str) -> bool:
    # With no desktop, Python would start a text browser in this terminal.
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & set(os.environ):
        return False
    return webbrowser.open(url)
