// The charts: the main ones, and the rest by subject.

function chartGrid(runs, metrics) {
  const charts = metrics.map((metric) => chart(metric, metric, seriesOfRuns(runs, metric)));
  return html("div", { class: "charts" }, charts);
}

function curvesSection(runs) {
  const isThinned = runs.some((run) => [...run.joined.values()].some((curve) => curve.isThinned));
  const isJoined = runs.some((run) => run.forks[0]?.metrics);
  const hints = [
    "By step. Point at a curve for its values.",
    runs.length > 1 && " Point at a run's name to single it out.",
    isJoined && " A dashed line marks a fork, and the steps before it are the parent's.",
    isThinned &&
      " Long curves are thinned: the line is the mean of nearby steps, and the band their range.",
  ];
  return section(
    "curves",
    "Curves",
    note(runs.some((run) => run.steps > 0) ? hints : "No step has finished yet."),
    chartGrid(runs, mainMetrics(runs)),
  );
}

function subjectOf(metric) {
  if (/^(val\/)?(reward|rollout|kl|episodes)\//.test(metric)) return "Rewards and rollouts";
  if (/^(time\/|(val\/seconds|tokens_per_second|tflops|peak_share)$)/.test(metric)) return "Speed";
  return metric.startsWith("memory/") ? "Memory" : "Training";
}

function otherCurvesSection(runs) {
  const main = mainMetrics(runs);
  const others = shownMetrics(runs).filter((metric) => !main.includes(metric));
  const zeros = keysOf(runs, "joined").filter((metric) => isUnusedCost(runs, metric));
  const groups = ["Rewards and rollouts", "Training", "Speed", "Memory"].map((subject) => {
    const metrics = others.filter((metric) => subjectOf(metric) === subject);
    return metrics.length > 0 && [html("h3", {}, subject), chartGrid(runs, metrics)];
  });
  return section(
    "other-curves",
    "Other curves",
    others.length === 0 && note("There are none."),
    groups,
    zeros.length > 0 && note(`Costs that are always 0, and left out: ${zeros.join(", ")}.`),
  );
}
