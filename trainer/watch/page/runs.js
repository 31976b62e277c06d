// The data that report_page.cpp puts into the page. Names are keys of Maps, where any is safe.

const COLOURS = 8;
const WITHOUT_ROLLOUTS = ["sft", "dpo", "reward_model"];
const ROLLOUT_METRICS = ["reward/mean", "kl", "rollout/logprob_gap"];

function readPoint([last, value, first = last, least = value, most = value, nulls]) {
  nulls ??= value === null ? 1 : 0;
  return { first, last, step: (first + last) / 2, value, least, most, nulls };
}

function readCurve(curve) {
  const points = curve.points.map(readPoint);
  const finite = points.filter((point) => point.value !== null);
  const least = Math.min(...finite.map((point) => point.least));
  const most = Math.max(...finite.map((point) => point.most));
  return {
    ...curve,
    points,
    least,
    most,
    mean: curve.total / (curve.count - curve.nulls),
    isZero: least === 0 && most === 0 && curve.nulls === 0,
    isThinned: points.length < curve.count,
  };
}

function readRun({ name, settings, metrics, samples }, index) {
  const curves = new Map(
    Object.entries(metrics.curves).map(([metric, curve]) => [metric, readCurve(curve)]),
  );
  // These zeros mean "none", whereas a reward that stays at zero is worth comparing.
  if (WITHOUT_ROLLOUTS.includes(settings["algorithm.name"])) {
    for (const metric of ROLLOUT_METRICS) if (curves.get(metric)?.isZero) curves.delete(metric);
  }
  return {
    name,
    colour: `colour-${index % COLOURS}`,
    settings: new Map(Object.entries(settings)),
    steps: metrics.steps,
    lastStep: metrics.last_step,
    curves,
    samples,
  };
}

/** The keys that any of the runs has in its "curves" or "settings". */
function keysOf(runs, field) {
  return [...new Set(runs.flatMap((run) => [...run[field].keys()]))];
}

function isAlwaysZero(runs, metric) {
  return runs.every((run) => run.curves.get(metric)?.isZero ?? true);
}

function shownMetrics(runs) {
  return keysOf(runs, "curves").filter((metric) => !isAlwaysZero(runs, metric));
}

/** What a reader looks at first, in order. */
function mainMetrics(runs) {
  const patterns = [
    /^reward\/mean$/,
    /^val\/(?!episodes\/)/,
    /^policy\/accuracy$/,
    /^reward\/margin$/,
    /^kl$/,
    /^policy\/loss$/,
    /^policy\/entropy$/,
    /^rollout\/response_tokens$/,
    /^episodes\/(turns|tool_calls|tool_errors)$/,
  ];
  const metrics = shownMetrics(runs);
  return patterns.flatMap((pattern) => metrics.filter((metric) => pattern.test(metric)));
}
