// The table that compares runs, with a row for each: its results, and the settings that differ.

/** Settings that name a run, and so always differ. */
const NAMING_SETTING = /^(output_dir|checkpoint\.resume_from|trackers\..*\.run_name)$/;

function differingSettings(runs) {
  const differs = (key) => new Set(runs.map((run) => run.settings.get(key))).size > 1;
  return keysOf(runs, "settings").filter((key) => !NAMING_SETTING.test(key) && differs(key));
}

function progress(run) {
  const planned = Number(run.settings.get("train.steps"));
  const epochs = Number(run.settings.get("train.data_epochs"));
  const rest = [
    planned > run.lastStep && ` of ${formatNumber(planned)}`,
    epochs > 0 && ` (${formatNumber(epochs)} ${epochs === 1 ? "epoch" : "epochs"})`,
    run.status !== "finished" && `, ${run.status}`,
  ];
  return [formatNumber(run.lastStep), html("span", { class: "faint" }, rest)];
}

function valueAtStep(metric, value, step) {
  return [formatMetric(metric, value), html("small", {}, ` at ${formatNumber(step)}`)];
}

// A column has a `key`, a `title` under its `prefix`, and for a run a `value` to sort by and a
// `cell`. A result also has a `sign`, which is 1 if lower is better and otherwise -1.

function resultColumns(runs, metric) {
  const sign = isLowerBetter(runs, metric) ? 1 : -1;
  const last = (run) => run.curves.get(metric)?.last;
  const best = (run) => run.curves.get(metric)?.[sign > 0 ? "lowest" : "highest"];
  const column = (title, value, describe) => {
    const cell = (run) => (run.curves.has(metric) ? describe(run) : undefined);
    return { key: `${title} ${metric}`, prefix: metric, title, sign, value, cell };
  };
  return [
    column("final", last, (run) => formatMetric(metric, last(run))),
    column(
      sign > 0 ? "lowest" : "highest",
      (run) => best(run)?.[1],
      (run) => valueAtStep(metric, best(run)[1], best(run)[0]),
    ),
  ];
}

/** The end of a path is what tells it from the others. */
function abridged(text, most = 28) {
  if (text.length <= most) return text;
  return text.startsWith("/") ? `…${text.slice(1 - most)}` : `${text.slice(0, most - 1)}…`;
}

function settingColumn(key) {
  const text = (run) => run.settings.get(key);
  const isNumber = (run) => text(run) && Number.isFinite(Number(text(run)));
  const split = key.lastIndexOf(".") + 1;
  return {
    key,
    prefix: key.slice(0, split),
    title: key.slice(split),
    value: (run) => (isNumber(run) ? Number(text(run)) : text(run)),
    cell: (run) => text(run) && html("span", { title: text(run) }, abridged(text(run))),
  };
}

/** Runs without a value come last in either direction. */
function sortedBy(runs, column, sign) {
  const compare = (first, second) =>
    typeof first === "number" && typeof second === "number"
      ? first - second
      : String(first).localeCompare(String(second), "en", { numeric: true });
  const lacks = (run) => column.value(run) === undefined || column.value(run) === null;
  const ranked = runs.filter((run) => !lacks(run));
  ranked.sort((first, second) => sign * compare(column.value(first), column.value(second)));
  return [...ranked, ...runs.filter(lacks)];
}

function columnHead({ key, prefix, title, sign = 1 }, [sortKey, sortSign]) {
  const button = html("button", { "data-key": `sort ${key}` }, html("small", {}, prefix), title);
  button.onclick = () => choose("sort", [key, key === sortKey ? -sortSign : sign]);
  const order = key !== sortKey ? "none" : sortSign > 0 ? "ascending" : "descending";
  return html("th", { scope: "col", "aria-sort": order }, button);
}

function comparisonTable(runs, columns) {
  const sort = choices.get("sort") ?? [];
  const sorter = columns.find(({ key }) => key === sort[0]);
  const winners = columns.map((column) => {
    const values = runs.map(column.value).filter(Number.isFinite);
    const hasWinner = column.sign && new Set(values).size > 1;
    return hasWinner ? (column.sign > 0 ? Math.min : Math.max)(...values) : NaN;
  });
  const row = (run) => {
    const cells = columns.map(({ value, cell }, index) => {
      const marks = value(run) === winners[index] ? { class: "winner" } : {};
      return html(index === 0 ? "th" : "td", marks, cell(run) ?? missing());
    });
    return html("tr", {}, cells);
  };
  const head = html("tr", {}, columns.map((column) => columnHead(column, sort)));
  const rows = (sorter ? sortedBy(runs, sorter, sort[1]) : runs).map(row);
  return rowTable("comparison", head, rows);
}

/** The metrics that judge the runs: one of the validation if there is any, and one of training. */
function judgingMetrics(runs, metrics) {
  const first = (...names) => names.find((name) => metrics.includes(name));
  const kept = runs.map((run) => run.best?.metric);
  const training = first("policy/accuracy", "reward/mean", "policy/loss");
  return [first(...kept, "val/accuracy", "val/reward/mean", "val/loss") ?? training, training];
}

/** It lists the hidden runs too, so that the reader can sort them and then pick some. */
function comparisonSection(runs) {
  const metrics = keysOf(runs, "curves").filter((metric) => !isUnusedCost(runs, metric));
  const [usual, training] = judgingMetrics(runs, metrics);
  const result = chosen("result", metrics, usual);
  const settings = differingSettings(runs);
  const columns = [
    { key: "Run", title: "Run", value: (run) => run.name, cell: (run) => runBox(run, "row") },
    { key: "Steps", title: "Steps", value: (run) => run.lastStep, cell: progress },
    [...new Set([result, training])].filter(Boolean).map((each) => resultColumns(runs, each)),
    settings.map(settingColumn),
  ];
  const hint = settings.length ? "Settings that differ are on the right." : "No settings differ.";
  return section(
    "comparison",
    "Runs",
    toolbar(
      result && menu("result", "Result", metrics.sort(), result),
      html("span", {}, hint, " Click a heading to sort."),
    ),
    comparisonTable(runs, columns.flat(2)),
  );
}
