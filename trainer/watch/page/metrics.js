// Which metrics are shown, and where.

/** A cost that is always 0 says nothing, whereas a result that stays at 0 says a lot. */
function isUnusedCost(runs, metric) {
  const isCost = /^(time|memory)\//.test(metric);
  return isCost && runs.every((run) => run.joined.get(metric)?.isZero ?? true);
}

/** Splits "val/source/maths/reward/mean" into "maths" and "val/reward/mean". */
function splitSource(name) {
  const [, prefix, source, rest] = /^(val\/|)source\/([^/]+)\/(.+)$/s.exec(name) ?? [];
  return source && { name, source, metric: prefix + rest };
}

/** The metrics that have a chart of their own. */
function shownMetrics(runs) {
  return keysOf(runs, "joined").filter((name) => !isUnusedCost(runs, name) && !splitSource(name));
}

/** What a reader looks at first, in order. */
function mainMetrics(runs) {
  const patterns = [
    /^reward\/mean$/,
    /^val\/(reward\/mean|loss|accuracy)$/,
    /^val\/(?!episodes\/|seconds$|reward\/std$)/,
    /^reward\/(?!std$|overlong$|margin$)/,
    /accuracy$/,
    /^reward\/margin$/,
    /^kl$/,
    /^policy\/loss$/,
    /^policy\/entropy$/,
    /^rollout\/response_tokens$/,
    /^episodes\/(turns|tool_calls|tool_errors)$/,
  ];
  const metrics = shownMetrics(runs).filter((metric) => !repeatsMeanReward(runs, metric));
  const main = patterns.flatMap((pattern) => metrics.filter((metric) => pattern.test(metric)));
  const kept = metrics.filter((metric) => runs.some((run) => run.best?.metric === metric));
  return [...new Set([...main, ...kept])];
}

/** A job's only reward has the same curve as the mean of its rewards. */
function repeatsMeanReward(runs, metric) {
  const mean = metric.replace(/^(val\/|)reward\/.*/s, "$1reward/mean");
  const values = (run, name) => String(run.joined.get(name)?.points.map(({ value }) => value));
  const repeats = (run) => !run.joined.has(metric) || values(run, metric) === values(run, mean);
  const isAlone = (run) => !run.settings.has("rewards.1.name");
  return mean !== metric && runs.every((run) => isAlone(run) && repeats(run));
}

/** A job's `checkpoint.best_mode` decides for its metric, and the metric's name for the others. */
function isLowerBetter(runs, metric) {
  const mode = runs
    .filter((run) => run.settings.get("checkpoint.best_metric") === metric)
    .map((run) => run.settings.get("checkpoint.best_mode"))
    .find((each) => each === "min" || each === "max");
  const isCost = /(^|\/)(loss|kl|truncated|seconds|failed|tool_errors)$|^(kl|time|memory)\//;
  return mode ? mode === "min" : isCost.test(metric);
}
