// The metrics of a data mix, by source.

/** One run: a chart for each metric, with a line for each source. */
function chartsOfSources(run, parts) {
  const sources = [...new Set(parts.map(({ source }) => source))];
  const line = ({ name, source }) => ({
    ...seriesOf(run, name),
    name: source,
    source,
    colour: colourOf(sources.indexOf(source) + 2), // The first colours suggest the first runs.
  });
  return [...new Set(parts.map(({ metric }) => metric))].map((metric) => {
    const series = parts.filter((part) => part.metric === metric).map(line);
    const drawn = series.filter(({ curve }) => curve);
    const legend = html("div", { class: "key" }, drawn.map(runLabel));
    return drawn.length > 0 && chart(`${metric} by source`, metric, drawn, legend);
  });
}

/** Several runs: a chart for each metric of each source, with a line for each run. */
function chartsOfRuns(runs, parts) {
  const order = [...new Set(parts.map(({ metric }) => metric))];
  return order
    .flatMap((metric) => parts.filter((part) => part.metric === metric))
    .map(({ name, source, metric }) =>
      chart(`${metric} of ${source}`, metric, seriesOfRuns(runs, name)),
    );
}

/** Training comes first, even where a validation at step 0 was recorded before it. */
function partsOf(runs) {
  const parts = keysOf(runs, "joined").map(splitSource).filter(Boolean);
  return parts.sort((a, b) => a.name.startsWith("val/") - b.name.startsWith("val/"));
}

function sourcesSection(shownRuns) {
  const runs = shownRuns.filter((run) => partsOf([run]).length > 0);
  if (runs.length === 0) return false;
  const allRuns = ""; // No run has this name.
  const options = [...runs.map((run) => run.name), ...(runs.length > 1 ? [allRuns] : [])];
  const name = chosen("sources", options);
  const run = runs.find((each) => each.name === name);
  const charts = run ? chartsOfSources(run, partsOf(runs)) : chartsOfRuns(runs, partsOf(runs));
  const titleOf = (option) => option || "All runs, with a chart for each source";
  return section(
    "sources",
    "Sources",
    shownRuns.length > 1 && toolbar(menu("sources", "Run", options, name, titleOf)),
    html("div", { class: "charts" }, charts),
  );
}
