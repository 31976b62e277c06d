// What the pointer shows: a chart's values, and which curves are a run's.

/** With more lines than this, a chart drops its dots and stresses the line under the pointer. */
const FEW_SERIES = 5;
const MOST_TIP_ROWS = 8;

function nearest(items, step) {
  return items.reduce((best, item) =>
    Math.abs(item.step - step) < Math.abs(best.step - step) ? item : best,
  );
}

/** Fades the lines in `scope` that are not the named run's. Without a name, it fades none. */
function highlight(scope, name) {
  for (const line of scope.querySelectorAll("[data-run]")) {
    line.classList.toggle("faded", name !== undefined && line.dataset.run !== name);
  }
}

function highlighting(node, run) {
  node.onpointerenter = (event) =>
    event.pointerType !== "touch" && isShown(run) && highlight(document, run.name);
  node.onpointerleave = () => highlight(document);
  return node;
}

function pointDetail(metric, { first, last, value, least, most, nulls, from }, best) {
  const format = (number) => formatMetric(metric, number);
  const range = value !== null && `: ${format(least)} to ${format(most)}`;
  const steps = `steps ${formatNumber(first)}–${formatNumber(last)}`;
  return [
    first === last
      ? `step ${formatNumber(last)}`
      : [steps, range, nulls > 0 && `, ${nulls} not finite`],
    from && `, in ${from}`,
    best && first <= best.step && best.step <= last && ", the best checkpoint",
  ];
}

/** `hits` start with the one nearest to the pointer. Of many, only that one has its details. */
function tipRows(metric, hits) {
  const row = (hit) => {
    const { series, point } = hit;
    const isDetailed = hits.length <= FEW_SERIES || hit === hits[0];
    const detail = isDetailed && html("small", {}, pointDetail(metric, point, series.best));
    const value = html("b", {}, formatMetric(metric, point.value));
    return html("div", {}, runLabel(series), value, detail);
  };
  const shown = hits.slice(0, MOST_TIP_ROWS).sort((a, b) => b.point.value - a.point.value);
  const rest = hits.length - shown.length;
  return [shown.map(row), rest > 0 && html("small", {}, `and ${rest} more`)];
}

function forkRows(forks) {
  const row = (fork) => [html("small", {}, `${fork.child} starts here`), changeLines(fork)];
  const rest = forks.length - 3;
  return html("aside", {}, forks.slice(0, 3).map(row), rest > 0 && `and ${rest} more forks`);
}

/** The points at the step nearest to `wanted`, of the lines that span it. Ancestors count once. */
function hitsAt(allSeries, wanted, x) {
  const candidates = allSeries.map((series) => {
    const point = nearest(series.curve.points, wanted);
    return { series, point, step: point.step };
  });
  const { step } = nearest(candidates, wanted);
  const spans = ({ series: { run, curve } }) =>
    x(curve.points[0].first) - 3 <= x(step) && x(step) <= x(run.lastStep) + 3;
  const owner = ({ series, point }) => `${point.from ?? series.run.name}\0${series.source}`;
  // Of the hits with one owner, the Map keeps the last: the ancestor's own line, if it is shown.
  const hits = candidates.filter(spans).sort((a, b) => !a.point.from - !b.point.from);
  return { step, hits: [...new Map(hits.map((hit) => [owner(hit), hit])).values()] };
}

function followPointer(plot, metric, allSeries, { x, y, stepAt, forks }) {
  const marks = plot.firstChild.appendChild(svg("g"));
  const tip = plot.appendChild(html("div", { class: "tip" }));
  plot.onpointermove = plot.onpointerdown = (event) => {
    const box = plot.getBoundingClientRect();
    const [across, down] = [event.clientX - box.left, event.clientY - box.top];
    const { step, hits } = hitsAt(allSeries, stepAt(across), x);
    const distance = ({ point }) => (point.value === null ? 1e9 : Math.abs(y(point.value) - down));
    hits.sort((first, second) => distance(first) - distance(second));
    if (allSeries.length > FEW_SERIES) highlight(plot, hits[0]?.series.run.name);
    const mark = ({ series, point }) =>
      svg("circle", { class: series.colour, cx: x(point.step), cy: y(point.value), r: 4 });
    marks.replaceChildren(
      svg("path", { class: "cursor", d: verticalLine(x(step)) }),
      ...hits.slice(0, MOST_TIP_ROWS).filter(({ point }) => point.value !== null).map(mark),
    );
    const near = forks.filter((fork) => Math.abs(x(fork.step) - across) <= 5);
    tip.replaceChildren();
    filled(tip, {}, [tipRows(metric, hits), near.length > 0 && forkRows(near)]);
  };
  plot.onpointerleave = (event) => {
    if (event.pointerType === "touch") return; // A finger leaves as soon as it has tapped.
    highlight(plot);
    marks.replaceChildren();
    tip.replaceChildren();
  };
}
