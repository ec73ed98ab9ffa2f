"""One tab of Chromium and one of Firefox, behind the same few actions of a user."""

import atexit
import functools
import json
import shutil
import subprocess
import sys

import browser
from support import DEPS, environment, missing, temporary_directory, wait_until

WIDTH, HEIGHT = 1366, 768
# The numbers that WebDriver gives to keys.
KEYS = {
    "Enter": "\ue006",
    "Escape": "\ue00c",
    "Control": "\ue009",
    "ArrowUp": "\ue013",
    "ArrowRight": "\ue014",
    "ArrowDown": "\ue015",
}
FIREFOX_PREFERENCES = {
    # Firefox chooses a free port, and writes it into the profile.
    "marionette.port": 0,
    # No name resolves, so Firefox's own services reach for nothing.
    "network.dns.disabled": True,
    "dom.events.testing.asyncClipboard": True,
    "ui.systemUsesDarkTheme": 0,
}


class Tab:
    """A subclass has `load`, `reload`, `run`, `mouse`, `wheel_with_control` and `keys`.

    `run` calls a function of JavaScript in the page. `mouse` takes places to move to,
    and "down" and "up". `keys` takes letters, and names like "Enter".
    """

    def open(self, path):
        """Opens a file, as if for the first time."""
        self.load(path.as_uri())
        if self.run("() => localStorage.length + sessionStorage.length"):
            self.run("() => { localStorage.clear(); sessionStorage.clear(); }")
            self.load("about:blank")
            self.load(path.as_uri())
        self.run("""() => {
            window.errors = [];
            addEventListener('error', event => errors.push(event.message));
        }""")

    def errors(self):
        return self.run("() => window.errors ?? []")

    def settle(self):
        self.run("() => new Promise(done => requestAnimationFrame(() => done()))")

    def each(self, selector, expression):
        """The value of `expression` for each element that is shown, as `it`."""
        shown = "[...document.querySelectorAll(selector)].filter(it => it.checkVisibility())"
        return self.run(f"selector => {shown}.map(it => {expression})", selector)

    def texts(self, selector):
        return self.each(selector, "it.textContent")

    def text(self, selector):
        return " ".join(self.each(selector, "it.innerText")[0].split())

    def box(self, selector):
        return self.each(selector, "it.getBoundingClientRect().toJSON()")[0]

    def reach(self, selector):
        """Scrolls to an element, and gives its box."""
        scroll = "document.querySelector(it).scrollIntoView({block: 'nearest'})"
        self.run(f"it => {scroll}", selector)
        self.settle()
        return self.box(selector)

    def click(self, selector):
        box = self.reach(selector)
        middle = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        self.mouse(middle, "down", "up")

    def focus(self, selector):
        self.run("it => document.querySelector(it).focus()", selector)

    def search(self, selector, text):
        self.focus(selector)
        self.run("it => document.querySelector(it).select()", selector)
        self.keys(*text)


class Chromium(Tab):
    def __init__(self):
        if lacking := browser.lacking():
            missing(lacking)
        size = {"width": WIDTH, "height": HEIGHT}
        self.page = browser.chromium().new_page(
            viewport=size, permissions=["clipboard-read", "clipboard-write"]
        )
        self.load, self.reload = self.page.goto, self.page.reload

    def run(self, function, argument=None):
        return self.page.evaluate(function, argument)

    def mouse(self, *steps):
        for step in steps:
            if isinstance(step, str):
                getattr(self.page.mouse, step)()
            else:
                self.page.mouse.move(*map(round, step))

    def wheel_with_control(self, place, pixels):
        self.mouse(place)
        self.page.keyboard.down("Control")
        self.page.mouse.wheel(0, pixels)
        self.page.keyboard.up("Control")

    def keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)


class Firefox(Tab):
    def __init__(self):
        program = shutil.which("firefox-esr") or shutil.which("firefox")
        if not program or not (DEPS / "marionette").exists():
            missing("firefox-esr on PATH, and scripts/fetch marionette")
        sys.path.extend(map(str, DEPS.glob("marionette/lib/python*/site-packages")))
        from marionette_driver.marionette import Marionette

        profile = temporary_directory()
        lines = (
            f"user_pref({json.dumps(name)}, {json.dumps(value)});\n"
            for name, value in FIREFOX_PREFERENCES.items()
        )
        (profile / "user.js").write_text("".join(lines))
        process = subprocess.Popen(
            [
                program,
                "--headless",
                "--marionette",
                "--no-remote",
                "--profile",
                profile,
            ],
            env=environment(HOME=str(profile)),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        atexit.register(lambda: (process.terminate(), process.wait()))
        file = profile / "MarionetteActivePort"
        port = wait_until(lambda: file.exists() and file.read_text(), "Firefox listens")
        self.driver = Marionette("127.0.0.1", port=int(port))
        self.driver.start_session()
        atexit.register(self.driver.delete_session)
        self.load, self.reload = self.driver.navigate, self.driver.refresh
        frame = self.run("() => [outerWidth - innerWidth, outerHeight - innerHeight]")
        self.driver.set_window_rect(width=WIDTH + frame[0], height=HEIGHT + frame[1])

    def run(self, function, argument=None):
        script = f"return ({function})(arguments[0])"
        return self.driver.execute_script(script, [argument], sandbox=None)

    def mouse(self, *steps):
        actions = self.driver.actions.sequence(
            "pointer", "mouse", {"pointerType": "mouse"}
        )
        for step in steps:
            if isinstance(step, str):
                getattr(actions, f"pointer_{step}")()
            else:
                actions.pointer_move(*map(round, step), duration=0)
        actions.perform()

    def wheel_with_control(self, place, pixels):
        self.mouse(place)
        sequence, control = self.driver.actions.sequence, KEYS["Control"]
        sequence("key", "keys").key_down(control).perform()
        sequence("wheel", "wheel").scroll(*map(round, place), 0, pixels).perform()
        sequence("key", "keys").key_up(control).perform()

    def keys(self, *keys):
        text = "".join(KEYS.get(key, key) for key in keys)
        self.driver.actions.sequence("key", "keys").send_keys(text).perform()


@functools.cache
def shared_tab(kind):
    return kind()
