// What the reader has chosen. It outlasts the redrawing of a section, and a live page's reload.

const choices = new Map(history.state?.choices);

/** Adds a listener, and returns the node. */
function on(node, event, listener) {
  node.addEventListener(event, listener);
  return node;
}

/** Records a choice, and draws the page again. */
function choose(key, value) {
  choices.set(key, value);
  showSections();
}

/** The option that the reader chose under `key`, unless it is no longer offered. */
function chosen(key, options, fallback = options[0]) {
  return options.includes(choices.get(key)) ? choices.get(key) : fallback;
}

/** `titleOf(option)` is an option's text. */
function menu(key, label, options, current, titleOf = (option) => option) {
  const items = options.map((option) => html("option", {}, titleOf(option)));
  const select = html("select", { "data-key": key }, items);
  select.selectedIndex = options.indexOf(current);
  select.onchange = () => choose(key, options[select.selectedIndex]);
  return html("label", {}, label, select);
}

function checkbox(key, checked, onChange) {
  const box = html("input", { type: "checkbox", "data-key": key });
  box.checked = checked;
  return on(box, "change", () => onChange(box.checked));
}

function disclosure(title, ...children) {
  const key = `open ${title}`;
  const node = html("details", {}, html("summary", { "data-key": key }, title), children);
  node.open = choices.get(key) ?? false;
  return on(node, "toggle", () => choices.set(key, node.open));
}

function isShown(run) {
  return choices.get(`run ${run.name}`) ?? choices.get("new runs") ?? true;
}

/** `where` tells apart the boxes of one run. */
function runBox(run, where) {
  const onChange = (checked) => choose(`run ${run.name}`, checked);
  const box = checkbox(`${where} ${run.name}`, isShown(run), onChange);
  const name = html("span", {}, run.name);
  return highlighting(html("label", { class: run.colour, title: run.name }, box, name), run);
}

/** Where the reader is. Elements are known by their `data-key`, which a redrawing keeps. */
function readPlace() {
  const keyed = [...document.querySelectorAll("[data-key]")];
  const isLandmark = (node) => node.matches("h2, figure") && node.checkVisibility?.() !== false;
  // The page is held by what is in view, because the tables above it grow.
  const landmark = keyed.find((node) => isLandmark(node) && node.getBoundingClientRect().top >= 0);
  const inView = scrollY > 0 && landmark?.getBoundingClientRect().top < innerHeight;
  return {
    scrollY,
    landmark: inView ? [landmark.dataset.key, landmark.getBoundingClientRect().top] : [],
    scrolls: keyed
      .filter((node) => node.scrollLeft || node.scrollTop)
      .map((node) => [node.dataset.key, node.scrollLeft, node.scrollTop]),
    focus: document.activeElement?.dataset.key,
  };
}

function restorePlace(place) {
  const keyed = [...document.querySelectorAll("[data-key]")];
  const nodes = new Map(keyed.map((node) => [node.dataset.key, node]));
  for (const [key, left, top] of place.scrolls) nodes.get(key)?.scrollTo(left, top);
  nodes.get(place.focus)?.focus({ preventScroll: true });
  const [key, top] = place.landmark;
  if (nodes.has(key)) scrollBy(0, nodes.get(key).getBoundingClientRect().top - top);
  else if (scrollY !== place.scrollY) scrollTo(0, place.scrollY);
}
