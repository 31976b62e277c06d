// Time and memory by phase, with a bar for each run.

/** `measure(curve, run)` is the length of a bar, for each metric that starts with `prefix`. */
function phaseBars(runs, title, prefix, measure) {
  const phases = shownMetrics(runs)
    .filter((metric) => metric.startsWith(prefix) && metric !== "time/step")
    .filter((metric) => !metric.startsWith("time/episodes/"))
    .map((metric) => ({
      metric,
      bars: runs
        .filter((run) => run.curves.has(metric))
        .map((run) => ({ run, value: measure(run.curves.get(metric), run) })),
    }));
  const longest = Math.max(...phases.flatMap(({ bars }) => bars.map(({ value }) => value)));
  const row = ({ metric, bars }) => {
    const bar = ({ run, value }) => {
      const node = html("div", { class: `bar ${run.colour}`, title: run.name });
      node.style.setProperty("--share", Math.max(0, value / longest) || 0);
      node.append(formatMetric(metric, value));
      return node;
    };
    return [html("dt", {}, metric.slice(prefix.length)), html("dd", {}, bars.map(bar))];
  };
  return html(
    "figure",
    { class: "card" },
    html("figcaption", {}, title),
    phases.length > 0 ? html("dl", { class: "bars" }, phases.map(row)) : note("None recorded."),
  );
}

function phasesSection(runs) {
  // A phase that only some steps have is spread over all, so that the bars show where time went.
  const perStep = (curve, run) => curve.total / (run.curves.get("time/step")?.count ?? run.steps);
  return section(
    "phases",
    "Time and memory by phase",
    html(
      "div",
      { class: "columns" },
      phaseBars(runs, "Mean time per step", "time/", perStep),
      phaseBars(runs, "Peak device memory", "memory/phase/", (curve) => curve.most),
    ),
  );
}
