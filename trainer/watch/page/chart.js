// One metric over the steps. A series is a line, with its name, colour, run and curve.

const CHART = { height: 190, top: 14, right: 18, bottom: 24, letterWidth: 6.5 };

function valueTicks(series, metric) {
  let least = Math.min(...series.map(({ curve }) => curve.least));
  let most = Math.max(...series.map(({ curve }) => curve.most));
  if (least > most) [least, most] = [0, 1]; // Nothing is finite.
  const unit = unitOf(metric, most);
  if (unit !== PLAIN) least = Math.min(least, 0); // Costs compare by their size.
  if (most - least <= Math.abs(most) * 1e-5) {
    [least, most] = [Math.min(0, 1.1 * least), Math.max(0, 1.1 * most)];
    if (least === most) most = 1;
  }
  return roundTicks(least / unit.size, most / unit.size, 4).map((tick) => ({
    value: tick * unit.size,
    label: formatNumber(tick, 7) + (tick ? unit.suffix : ""),
  }));
}

function drawAxes({ x, y, ticks, left, right, firstStep, lastStep }) {
  const steps = roundTicks(firstStep, lastStep, Math.max(2, (right - left) / 70), 1);
  const gap = steps[1] - steps[0];
  const stepLabel = (step) => (gap >= 1000 && step ? `${step / 1000}k` : formatNumber(step));
  return [
    ticks.map(({ value, label }) => [
      svg("path", { class: "grid", d: `M${left} ${Math.round(y(value)) + 0.5}H${right}` }),
      svg("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, label),
    ]),
    steps
      .filter((step) => firstStep <= step && step <= lastStep)
      .map((step) =>
        svg("text", { x: x(step), y: CHART.height - 6, "text-anchor": "middle" }, stepLabel(step)),
      ),
  ];
}

/** The stretches of points between those that have no value. */
function stretchesOf(points) {
  const stretches = [[]];
  for (const point of points) {
    if (point.value === null) stretches.push([]);
    else stretches.at(-1).push(point);
  }
  return stretches.filter((stretch) => stretch.length > 0);
}

function drawPoints({ run, curve, colour }, points, kind, { x, y, hasFewSeries }) {
  const at = (field) => (point) => `${x(point.step).toFixed(1)} ${y(point[field]).toFixed(1)}`;
  const path = (name, parts) => svg("path", { class: name, d: parts.join("") });
  const line = (stretch) => `M${stretch.map(at("value")).join("L")}`;
  const band = (stretch) =>
    `M${[...stretch.map(at("most")), ...stretch.map(at("least")).reverse()].join("L")}Z`;
  const dot = (point) => `M${at("value")(point)}h0`;
  const cross = (point) => `M${x(point.step) - 3} ${CHART.top - 3}l6 6m0 -6l-6 6`;

  const stretches = stretchesOf(points);
  const count = curve.points.length;
  const isSparse = hasFewSeries && count <= (count < run.lastStep - run.firstStep ? 100 : 25);
  const dotted = stretches.filter((stretch) => isSparse || stretch.length === 1).flat();
  const isOfKind = (point) => kind === "inherited" || !point.from;
  return svg(
    "g",
    { class: `${colour} ${kind}`, "data-run": run.name },
    curve.isThinned && path(hasFewSeries ? "band" : "band crowded", stretches.map(band)),
    path("line", stretches.map(line)),
    path("dots", dotted.filter(isOfKind).map(dot)),
    path("line", points.filter((point) => point.nulls > 0).map(cross)),
  );
}

/** The ancestors' steps are pale, and lie under the ancestors' own lines if those are shown. */
function drawSeries(allSeries, frame) {
  const parts = allSeries.map((series) => {
    const { points } = series.curve;
    const inherited = points.filter((point) => point.from);
    const own = points.length > inherited.length && points.slice(Math.max(0, inherited.length - 1));
    return [
      inherited.length > 0 && drawPoints(series, inherited, "inherited", frame),
      own && drawPoints(series, own, "own", frame),
    ];
  });
  return [parts.map(([inherited]) => inherited), parts.map(([, own]) => own)];
}

function drawBest({ run, colour, best }, { x, y }) {
  if (!Number.isFinite(best?.value)) return false;
  const place = { cx: x(best.step), cy: y(best.value), r: 6 };
  return svg("circle", { class: `best ${colour}`, "data-run": run.name, ...place });
}

function verticalLine(across) {
  return `M${across} ${CHART.top}V${CHART.height - CHART.bottom}`;
}

/** A line at each step with a fork, and a caption where there is room for one. */
function drawForks({ x, left, right, runs, forks }) {
  const steps = [...new Set(forks.map(({ step }) => step))].sort((a, b) => a - b);
  const isChildOf = (fork) => (run) => run.name === fork.child;
  let free = left - CHART.letterWidth;
  return steps.map((step) => {
    const here = forks.filter((fork) => fork.step === step);
    const caption = here.length > 1 ? `${here.length} forks` : forkCaption(here[0]);
    const width = CHART.letterWidth * caption.length;
    const centred = Math.max(x(step) - width / 2, free + CHART.letterWidth);
    const start = Math.min(centred, right + CHART.right - width);
    const place = { x: start + width / 2, y: CHART.top - 5, "text-anchor": "middle" };
    const fits = start > free && start <= x(step);
    if (fits) free = start + width;
    const child = runs.length > 1 && here.length === 1 && runs.find(isChildOf(here[0]));
    return svg(
      "g",
      { class: `fork ${child ? child.colour : ""}` },
      svg("path", { d: verticalLine(Math.round(x(step)) + 0.5) }),
      fits && svg("text", place, caption),
    );
  });
}

/** Where a chart of this width puts steps and values. */
function frameOf(width, metric, series) {
  const runs = [...new Set(series.map(({ run }) => run))];
  const ticks = valueTicks(series, metric);
  const [least, most] = [ticks[0].value, ticks.at(-1).value];
  const left = 8 + CHART.letterWidth * Math.max(...ticks.map(({ label }) => label.length));
  const right = width - CHART.right;
  const firstStep = Math.min(...runs.map((run) => run.firstStep));
  const lastStep = Math.max(firstStep + 1, ...runs.map((run) => run.lastStep));
  const stepWidth = (right - left) / (lastStep - firstStep);
  const x = (step) => left + (step - firstStep) * stepWidth;
  const stepAt = (across) => firstStep + (across - left) / stepWidth;
  const y = (value) =>
    CHART.top + ((most - value) / (most - least)) * (CHART.height - CHART.top - CHART.bottom);
  const [forks, hasFewSeries] = [forksOf(runs), series.length <= FEW_SERIES];
  return { x, y, stepAt, ticks, left, right, firstStep, lastStep, runs, forks, hasFewSeries };
}

function drawChart(plot, title, metric, series) {
  const width = plot.clientWidth;
  const frame = frameOf(width, metric, series);
  plot.replaceChildren(
    svg(
      "svg",
      { width, height: CHART.height, role: "img", "aria-label": `${title} by step` },
      drawAxes(frame),
      drawForks(frame),
      drawSeries(series, frame),
      series.map((each) => drawBest(each, frame)),
    ),
  );
  followPointer(plot, metric, series, frame);
}

function seriesOf(run, metric) {
  const best = run.best?.metric === metric ? run.best : undefined;
  return { name: run.name, colour: run.colour, run, curve: run.joined.get(metric), best };
}

function seriesOfRuns(runs, metric) {
  return runs.map((run) => seriesOf(run, metric)).filter(({ curve }) => curve);
}

/** `metric` decides the unit. */
function chart(title, metric, series, legend) {
  const nulls = series.reduce((sum, { curve }) => sum + curve.nulls, 0);
  const plot = html("div", { class: "plot" });
  // Drawing at the real width keeps the labels at their size.
  const draw = () => plot.clientWidth && drawChart(plot, title, metric, series);
  new ResizeObserver(draw).observe(plot);
  const remarks = [
    nulls > 0 && `× ${formatNumber(nulls)} not finite`,
    series.every(({ curve }) => curve.isZero) && "always 0",
    series.some(({ best }) => best) && "○ best checkpoint",
  ].filter(Boolean);
  const caption = html("figcaption", {}, title, html("small", {}, remarks.join(", ")));
  return html("figure", { class: "card", "data-key": `chart ${title}` }, caption, plot, legend);
}
