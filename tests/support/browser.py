"""Drives a headless Chromium through its DevTools pipe."""

import json
import shutil
import socket
import subprocess
import time

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")


def eventually(condition, seconds=60):
    """Returns the first true result of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


class Browser:
    """One tab. `errors` collects its uncaught exceptions, and its breaches of a security policy."""

    def __init__(self, profile):
        ours, theirs = socket.socketpair()
        ours.settimeout(120)
        options = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND",
            "--remote-debugging-pipe",
            f"--user-data-dir={profile}",
        ]
        # Chromium reads commands from descriptor 3, and answers on descriptor 4.
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4<&0 </dev/null', "sh", CHROMIUM, *options],
            stdin=theirs,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        theirs.close()
        self.pipe, self.unread, self.count, self.errors, self.session = ours, b"", 0, [], {}
        tab = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **tab)
        self.call("Runtime.enable")
        self.call("Log.enable")

    def close(self):
        self.pipe.close()  # Chromium exits when its pipe ends.
        self.process.wait(60)

    def receive(self):
        while b"\0" not in self.unread:
            received = self.pipe.recv(1 << 20)
            assert received, "Chromium has exited"
            self.unread += received
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)

    def call(self, method, **params):
        """The result, or None if the page was loading another at that moment."""
        self.count += 1
        request = {"id": self.count, "method": method, "params": params, **self.session}
        self.pipe.sendall(json.dumps(request).encode() + b"\0")
        while (message := self.receive()).get("id") != self.count:
            if message.get("method") in ("Runtime.exceptionThrown", "Log.entryAdded"):
                self.errors.append(message["params"])
        return message.get("result")

    def value(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert answer is None or "exceptionDetails" not in answer, answer
        return answer and answer["result"].get("value")

    def each(self, selector, expression="node.textContent"):
        """The expression's value for each element that matches."""
        nodes = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.value(f"{nodes}.map((node) => {expression})")

    def open(self, page, ready):
        """Loads the file, and waits for an element that matches `ready`."""
        self.call("Page.navigate", url=page.as_uri())
        eventually(lambda: self.errors or self.each(ready))
        assert not self.errors
