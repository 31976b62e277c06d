// Time and memory by phase, with a bar for each run.

/** `measure(curve, run)` is the length of a bar, for each metric that starts with `prefix`. */
function phaseBars(runs, title, prefix, measure) {
  const metrics = shownMetrics(runs)
    .filter((metric) => metric.startsWith(prefix) && metric !== "time/step")
    .filter((metric) => !metric.startsWith("time/episodes/"))
    .filter((metric) => runs.some((run) => run.curves.has(metric)));
  const valueOf = (run, metric) =>
    run.curves.has(metric) ? measure(run.curves.get(metric), run) : 0;
  const longest = Math.max(...metrics.flatMap((metric) => runs.map((run) => valueOf(run, metric))));
  const bar = (run, metric) => {
    if (!run.curves.has(metric)) return false;
    const node = html("div", { class: `bar ${run.colour}`, title: run.name });
    node.style.setProperty("--share", Math.max(0, valueOf(run, metric) / longest) || 0);
    node.append(formatMetric(metric, valueOf(run, metric)));
    return node;
  };
  const phases = metrics.map((metric) => ({
    name: metric.slice(prefix.length),
    bars: runs.map((run) => bar(run, metric)),
  }));
  if (runs.length > FEW_RUNS && phases.length > 0) return phaseTable(runs, title, phases);
  const row = ({ name, bars }) => [html("dt", {}, name), html("dd", {}, bars)];
  return html(
    "figure",
    { class: "card" },
    html("figcaption", {}, title),
    phases.length > 0 ? html("dl", { class: "bars" }, phases.map(row)) : note("None recorded."),
  );
}

function phaseTable(runs, title, phases) {
  const head = html("tr", {}, [{ name: "Run" }, ...phases].map(({ name }) => html("th", {}, name)));
  const cells = (index) => phases.map(({ bars }) => html("td", {}, bars[index]));
  const row = (run, index) => html("tr", {}, html("th", {}, runLabel(run)), cells(index));
  return disclosure(title, rowTable(title, head, runs.map(row)));
}

function phasesSection(runs) {
  // A phase that only some steps have is spread over all, so that the bars show where time went.
  const perStep = (curve, run) => curve.total / (run.curves.get("time/step")?.count ?? run.steps);
  return section(
    "phases",
    "Phases",
    html(
      "div",
      { class: runs.length > FEW_RUNS ? "" : "columns" },
      phaseBars(runs, "Mean time per step", "time/", perStep),
      phaseBars(runs, "Peak device memory", "memory/phase/", (curve) => curve.most),
    ),
  );
}
