// The table of results and settings, with a column for each run.

/** With more runs than this, tables have a row for each run, or are folded away. */
const FEW_RUNS = 4;

function tableRow(runs, title, describe) {
  const cells = runs.map(describe);
  return (
    cells.some((cell) => cell !== undefined) &&
    html(
      "tr",
      {},
      html("th", { scope: "row" }, title),
      cells.map((cell) => html("td", {}, cell ?? missing())),
    )
  );
}

function tableGroup(runs, title, rows) {
  const heading = html("th", { class: "group", colspan: runs.length + 1 }, title);
  return rows.some(Boolean) && html("tbody", {}, title && html("tr", {}, heading), rows);
}

function runTable(key, runs, ...groups) {
  const names = runs.map((run) => html("th", { scope: "col" }, runLabel(run)));
  const head = html("thead", {}, html("tr", {}, html("td"), names));
  return scrollingTable(key, "", head, groups);
}

function bestCheckpoint({ best }) {
  if (!best) return undefined;
  const { step, metric, value } = best;
  return `step ${formatNumber(step)}, with ${metric} ${formatMetric(metric, value)}`;
}

function summarySection(runs) {
  const settingRow = (key, title = key) => tableRow(runs, title, (run) => run.settings.get(key));
  const metricRow = (title, metric, describe) =>
    !isUnusedCost(runs, metric) &&
    tableRow(runs, title, ({ curves }) => curves.get(metric) && describe(curves.get(metric)));
  const figureRow = (title, metric, figure) =>
    metricRow(title, metric, (curve) => formatMetric(metric, curve[figure]));
  const changeRow = (metric) =>
    metricRow(metric, metric, ({ first, last, count }) => [
      count > 1 && html("span", { class: "faint" }, `${formatMetric(metric, first)} → `),
      formatMetric(metric, last),
    ]);

  const overview = [
    settingRow("algorithm.name", "Algorithm"),
    settingRow("models.policy.path", "Policy"),
    tableRow(runs, "Steps", progress),
    tableRow(runs, "Best checkpoint", bestCheckpoint),
    metricRow("Time in steps", "time/step", (curve) => formatDuration(curve.total)),
    figureRow("Mean step", "time/step", "mean"),
    figureRow("Tokens per second", "tokens_per_second", "mean"),
    figureRow("Peak device memory", "memory/device_peak_bytes", "most"),
    figureRow("Peak host memory", "memory/host_bytes", "most"),
  ];
  const settingRows = (keys) => keys.map((key) => settingRow(key));
  const table = runTable(
    "summary",
    runs,
    tableGroup(runs, "", overview),
    tableGroup(runs, "First and last values", mainMetrics(runs).map(changeRow)),
    tableGroup(runs, "Settings that differ", settingRows(differingSettings(runs))),
  );
  const settings = tableGroup(runs, "", settingRows(keysOf(runs, "settings")));
  return section(
    "summary",
    "Summary",
    runs.length <= FEW_RUNS ? table : disclosure("Figures of each run", table),
    disclosure("All settings", runTable("settings", runs, settings)),
  );
}
