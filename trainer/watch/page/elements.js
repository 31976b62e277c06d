// Every element is made here. A string becomes a text node, so no text of a run is read as HTML.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

/** Children may be nested lists. Those that are false, null or undefined are left out. */
function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function section(id, title, ...children) {
  return html("section", { id }, html("h2", { "data-key": `title ${id}` }, title), children);
}

function note(...children) {
  return html("p", { class: "note" }, children);
}

function toolbar(...children) {
  return html("div", { class: "toolbar note" }, children);
}

function missing() {
  return html("span", { class: "faint" }, "–");
}

/** `key` is the name under which the table's sideways scrolling is kept. */
function scrollingTable(key, kind, ...children) {
  const table = html("table", { class: kind }, children);
  return html("div", { class: "card scrolls", "data-key": `table ${key}` }, table);
}

/** A table with a row for each run, whose first column stays in view. */
function rowTable(key, head, rows) {
  return scrollingTable(key, "rows", html("thead", {}, head), html("tbody", {}, rows));
}

function runLabel(run) {
  return html("span", { class: `run ${run.colour}`, title: run.name }, run.name);
}
