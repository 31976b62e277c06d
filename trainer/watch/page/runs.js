// The data that run_data.cpp puts into the page. Names are keys of Maps, where any is safe.

const COLOURS = 20;

function colourOf(index) {
  return `colour-${index % COLOURS}`;
}

function readPoint([last, value, first = last, least = value, most = value, nulls]) {
  nulls ??= value === null ? 1 : 0;
  return { first, last, step: (first + last) / 2, value, least, most, nulls };
}

/** What can be told from the points alone. */
function curveOf(points) {
  const finite = points.filter((point) => point.value !== null);
  const least = Math.min(...finite.map((point) => point.least));
  const most = Math.max(...finite.map((point) => point.most));
  const nulls = points.reduce((sum, point) => sum + point.nulls, 0);
  const isZero = least === 0 && most === 0 && nulls === 0;
  const isThinned = points.some((point) => point.first < point.last);
  return { points, least, most, nulls, isZero, isThinned };
}

function readCurves(metrics) {
  const read = (curve) => ({
    ...curve,
    ...curveOf(curve.points.map(readPoint)),
    mean: curve.total / (curve.count - curve.nulls),
  });
  return new Map(Object.entries(metrics.curves).map(([metric, curve]) => [metric, read(curve)]));
}

/** Each metric's curve through the run's ancestors. A point of theirs has the name `from`. */
function joinCurves(curves, forks) {
  const points = new Map([...curves].map(([metric, curve]) => [metric, curve.points]));
  for (const { metrics, parent } of forks.filter((fork) => fork.metrics)) {
    for (const [metric, curve] of readCurves(metrics)) {
      const later = points.get(metric) ?? [];
      const earlier = curve.points.filter((point) => point.last < (later[0]?.first ?? Infinity));
      points.set(metric, [...earlier.map((point) => ({ ...point, from: parent })), ...later]);
    }
  }
  return new Map([...points].map(([metric, each]) => [metric, curveOf(each)]));
}

/** Every job writes these metrics, and some write 0 because they do not measure them. */
function placeholdersOf(settings, curves) {
  const hasRollouts = curves.has("rollout/response_tokens") || curves.has("time/rollout");
  const hasReference =
    Number(settings.get("algorithm.kl_coef")) > 0 ||
    ["models.reference.path", "models.teacher.path"].some((key) => settings.has(key));
  return [
    hasRollouts && hasReference ? [] : ["kl", "kl/per_token", "kl/coef"],
    hasRollouts ? [] : ["rollout/logprob_gap"],
    hasRollouts || curves.has("reward/margin") ? [] : ["reward/mean"],
  ].flat();
}

/** A run keeps its colour when others appear on a live page. */
function colourOfRun(name) {
  const names = choices.get("colours") ?? [];
  if (!names.includes(name)) choices.set("colours", [...names, name]);
  return colourOf(choices.get("colours").indexOf(name));
}

/** `curves` has the run's own steps, and `joined` those of its ancestors too. */
function readRun({ name, status, metrics, best, forks, ...data }) {
  const settings = new Map(Object.entries(data.settings));
  const curves = readCurves(metrics);
  const joined = joinCurves(curves, forks);
  for (const metric of placeholdersOf(settings, joined)) {
    for (const each of [curves, joined]) if (each.get(metric)?.isZero) each.delete(metric);
  }
  return {
    name,
    colour: colourOfRun(name),
    status,
    settings,
    steps: metrics.steps,
    firstStep: forks.find((fork) => !fork.metrics)?.step ?? 0,
    lastStep: Math.max(metrics.last_step, forks[0]?.step ?? 0),
    curves,
    joined,
    best,
    forks,
    samples: { training: data.samples, validation: data.validation_samples },
  };
}

/** The keys that any of the runs has in its "curves", "joined" or "settings". */
function keysOf(runs, field) {
  return [...new Set(runs.flatMap((run) => [...run[field].keys()]))];
}
