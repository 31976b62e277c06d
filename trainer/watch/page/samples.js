// Samples in panes side by side, each with its own run and step, of training or of validation.

const MOST_PANES = 3;

function textView(text) {
  return html("div", { class: "text" }, text || html("i", { class: "faint" }, "empty"));
}

/** The policy's turns stand out from what it has read between them. */
function turnView({ role, text }) {
  const kind = role === "assistant" ? "turn" : "turn observation";
  return html("div", { class: kind }, html("div", { class: "role faint" }, role), textView(text));
}

function sampleView(sample, previous) {
  const { prompt, response, turns, label, reward, rewards, truncated, finish, error } = sample;
  const parts = Object.entries(rewards ?? {});
  const chip = (name, value) => html("span", {}, `${name} `, html("b", {}, value));
  const sharesPrompt = previous && previous.prompt === prompt && previous.source === sample.source;
  const source = sample.source && html("div", { class: "role faint" }, `source: ${sample.source}`);
  return [
    !sharesPrompt && html("div", { class: "prompt" }, source, textView(prompt)),
    html(
      "div",
      { class: "response" },
      turns ? turns.map(turnView) : textView(response),
      html(
        "div",
        { class: "chips" },
        chip("reward", formatNumber(reward)),
        parts.length > 1 && parts.map(([name, value]) => chip(name, formatNumber(value))),
        label && chip("label", label),
        (truncated || finish) && chip("finish", truncated ? "cut off" : finish),
        error && chip("error", error),
      ),
    ),
  ];
}

function sampleList({ step, logged, samples }, run, source) {
  const shown = samples.filter((sample) => !source || sample.source === source);
  const ancestor = run.forks.findLast((fork) => fork.folder && step <= fork.step);
  return html(
    "div",
    {},
    ancestor && note(`From ${ancestor.parent}, before the fork.`),
    shown.map((sample, index) => sampleView(sample, shown[index - 1])),
    shown.length === 0 && note(`No sample of ${source} is among this step's.`),
    samples.length < logged && note(`The page holds ${samples.length} of the step's ${logged}.`),
  );
}

/**
 * A pane shows `{run, kind, step}`, of which `usual` has what the reader has not chosen. Returns
 * the pane's node and `move(step)`. It calls `onStep(step)` when the reader moves it.
 */
function samplePane(key, runs, usual, source, onStep) {
  const names = runs.map(({ name }) => name);
  const run = runs[names.indexOf(chosen(`${key} run`, names, usual.run.name))];
  const kinds = kindsOf(run);
  const kind = chosen(`${key} kind`, kinds, kinds.includes(usual.kind) ? usual.kind : kinds[0]);
  const { steps } = run.samples[kind];
  const range = { type: "range", min: 0, max: steps.length - 1 };
  const slider = html("input", { ...range, "aria-label": "Step", "data-key": `${key} step` });
  const position = html("output");
  const list = html("div", { class: "sample-list", tabindex: 0, "data-key": `${key} list` });

  function show(wanted) {
    const entry = nearest(steps, Math.min(wanted, steps.at(-1).step));
    slider.value = steps.indexOf(entry);
    position.textContent = `step ${formatNumber(entry.step)}`;
    list.replaceChildren(sampleList(entry, run, source));
  }
  function move(step) {
    choices.set(`${key} step`, step);
    show(step);
  }

  slider.oninput = () => {
    const { step } = steps[slider.value];
    move(step);
    onStep(step);
  };
  // A reader who has scrolled into a step's samples is not moved on by a live run.
  list.onscroll = () => list.scrollTop > 0 && choices.set(`${key} step`, steps[slider.value].step);
  show(choices.get(`${key} step`) ?? usual.step);
  const controls = html(
    "div",
    { class: "controls" },
    runs.length > 1 && menu(`${key} run`, hiddenLabel("Run"), names, run.name),
    kinds.length > 1 ? menu(`${key} kind`, hiddenLabel("Kind"), kinds, kind) : kind,
    html("div", { class: "stepper" }, slider, position),
  );
  return { node: html("div", { class: `card pane ${run.colour}` }, controls, list), move };
}

function hiddenLabel(text) {
  return html("span", { class: "unseen" }, text);
}

function kindsOf(run) {
  return Object.keys(run.samples).filter((kind) => run.samples[kind].steps.length > 0);
}

/** Several runs open at the last step that all have. One run shows its start and its end. */
function usualPanes(runs) {
  const [kind, otherKind] = kindsOf(runs[0]);
  if (runs.length === 1) {
    const pane = (each, step) => ({ run: runs[0], kind: each, step });
    const validation = otherKind ? [pane(otherKind, Infinity)] : [];
    return [pane(kind, 0), pane(kind, Infinity), ...validation];
  }
  const shown = runs.slice(0, MOST_PANES);
  const [steps, ...others] = shown.map((run) => run.samples[kind].steps.map(({ step }) => step));
  const shared = steps.findLast((step) => others.every((each) => each.includes(step)));
  // The steps that a fork shares with its parent have the same samples.
  const lastFork = Math.max(-1, ...shown.map((run) => run.forks[0]?.step ?? -1));
  return shown.map((run) => ({ run, kind, step: shared > lastFork ? shared : Infinity }));
}

function samplesSection(shownRuns) {
  const runs = shownRuns.filter((run) => kindsOf(run).length > 0);
  if (runs.length === 0) return section("samples", "Samples", note("None recorded."));

  const files = runs.flatMap((run) => Object.values(run.samples));
  const samples = files.flatMap(({ steps }) => steps.flatMap((entry) => entry.samples));
  const sources = ["", ...new Set(samples.map(({ source }) => source).filter(Boolean))];
  const source = chosen("source", sources);
  const isTogether = () => choices.get("together") ?? runs.length > 1;
  const onStep = (step) => isTogether() && panes.forEach((pane) => pane.move(step));
  const panes = usualPanes(runs).map((usual, index) =>
    samplePane(`pane ${index}`, runs, usual, source, onStep),
  );
  const together = checkbox("together", isTogether(), (value) => choices.set("together", value));
  const isThinned = files.some((file) => file.steps.length < file.logged_steps);
  return section(
    "samples",
    "Samples",
    toolbar(
      sources.length > 2 && menu("source", "Source", sources, source, (each) => each || "All"),
      html("label", {}, together, "Move the steps together"),
      isThinned && html("span", {}, "Some steps are left out. The runs' files have them all."),
    ),
    html("div", { class: "columns" }, panes.map((pane) => pane.node)),
  );
}
