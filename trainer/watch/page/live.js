// A page that `ebb report --follow` keeps current. Its security policy lets it fetch nothing, so it
// loads itself again.

const QUIET_MILLISECONDS = 2000;

function isMenuOpen() {
  return CSS.supports("selector(:open)")
    ? document.querySelector("select:open") !== null
    : document.activeElement?.matches("select:hover");
}

/** A reload would take a selection, an open menu, a chart's values or a slider from the reader. */
function watchReader() {
  let lastInput = -Infinity;
  let isPressed = false;
  const onInput = (event) => {
    lastInput = performance.now();
    if ("buttons" in event) isPressed = event.buttons > 0;
  };
  const events = ["pointerdown", "pointermove", "pointerup", "pointercancel", "keydown", "wheel"];
  for (const name of [...events, "touchmove"]) addEventListener(name, onInput, { passive: true });
  return () =>
    isPressed ||
    performance.now() - lastInput < QUIET_MILLISECONDS ||
    !getSelection().isCollapsed ||
    isMenuOpen();
}

function reload() {
  history.scrollRestoration = "manual";
  history.replaceState({ choices: [...choices], place: readPlace() }, "");
  location.reload();
}

/** Goes back to where the reader was before `reload`. Call it once the page is drawn. */
function resumeAfterReload() {
  if (!history.state?.place) return;
  restorePlace(history.state.place);
  history.replaceState({ choices: [...choices] }, "");
  addEventListener("pagehide", () => history.state?.place || (history.scrollRestoration = "auto"));
}

/** Starts reloading, and returns the switch that pauses it. */
function followLive({ reload_seconds: seconds, written }) {
  const isBusy = watchReader();
  const isOn = () => choices.get("live") ?? true;
  const tryReload = () =>
    isOn() && !document.hidden && !isBusy() ? reload() : setTimeout(tryReload, 250);
  // A page that is slow to load is reloaded less often.
  setTimeout(tryReload, Math.max(1000 * seconds, 4 * performance.now()));
  const box = checkbox("live", isOn(), (checked) => choices.set("live", checked));
  const time = new Date(1000 * written).toLocaleTimeString();
  return html("label", {}, box, "Live", html("small", {}, `last change ${time}`));
}
