// Runs that started from another run's checkpoint.

function changesOf(fork) {
  const text = (value) => (typeof value === "string" ? value : JSON.stringify(value ?? null));
  return Object.entries(fork.changes)
    .filter(([key]) => !NAMING_SETTING.test(key))
    .map(([key, { from, to }]) => ({ key, from: text(from), to: text(to) }));
}

function changeLines(fork) {
  const earlier = (from) => html("span", { class: "faint" }, `${from} → `);
  const line = ({ key, from, to }) => html("div", {}, `${key}: `, earlier(from), html("b", {}, to));
  const lines = changesOf(fork).map(line);
  return lines.length > 0 ? lines : html("div", { class: "faint" }, "No setting changed.");
}

/** A few words that fit beside the mark on a chart. */
function forkCaption(fork) {
  const changes = changesOf(fork);
  if (changes.length !== 1) return changes.length > 0 ? `${changes.length} changes` : "fork";
  const name = changes[0].key.split(".").at(-1);
  return changes[0].to.length <= 8 ? `${name} ${changes[0].to}` : name;
}

/** Why the earlier steps are missing, or come from another folder than the one on record. */
function forkRemark({ step, recorded, folder, checkpoint, metrics }) {
  const lost = "so the earlier steps are not shown.";
  if (!recorded) return `The checkpoint ${checkpoint} lay in no run, ${lost}`;
  if (!folder) return `The parent is gone from ${recorded}, ${lost}`;
  return [
    folder !== recorded && `The parent has moved from ${recorded} to ${folder}. `,
    metrics.last_step < step &&
      `The parent's metrics end at step ${metrics.last_step}, so it may have been replaced.`,
  ];
}

/** The forks of the runs and of their ancestors, each once, with the name of its `child`. */
function forksOf(runs) {
  const forks = runs.flatMap(({ name, forks: line }) =>
    line.map((fork, index) => ({ ...fork, child: line[index - 1]?.parent ?? name })).reverse(),
  );
  const identity = ({ child, checkpoint }) => JSON.stringify([child, checkpoint]);
  return [...new Map(forks.map((fork) => [identity(fork), fork])).values()];
}

function forksSection(runs) {
  const named = (name) => {
    const run = runs.find((each) => each.name === name);
    return run ? runLabel(run) : name;
  };
  const row = (fork) => {
    const parent = fork.folder ? named(fork.parent) : fork.parent || "a checkpoint";
    return html(
      "tr",
      {},
      html("th", {}, named(fork.child)),
      html("td", {}, parent, html("small", {}, ` after step ${formatNumber(fork.step)}`)),
      html("td", { class: "wraps" }, changeLines(fork), html("small", {}, forkRemark(fork))),
    );
  };
  const titles = ["Run", "Continues", "What changed"].map((title) => html("th", {}, title));
  const rows = forksOf(runs).map(row);
  const table = rowTable("forks", html("tr", {}, titles), rows);
  return rows.length > 0 && section("forks", "Forks", table);
}
