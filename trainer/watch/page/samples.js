// Samples in panes side by side, each with its own run and step.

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
  const sharesPrompt = previous !== undefined && previous.prompt === prompt;
  return [
    !sharesPrompt && html("div", { class: "prompt text" }, prompt),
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

/** Returns the pane's node and `show(step)`. It calls `onStep(step)` when the reader moves it. */
function samplePane(runs, firstRun, onStep) {
  const options = runs.map((run) => html("option", {}, run.name));
  const choice = html("select", { "aria-label": "Run" }, options);
  const slider = html("input", { type: "range", min: 0, "aria-label": "Step" });
  const position = html("output");
  const list = html("div", { class: "sample-list", tabindex: 0 });
  const node = html("div", {}, html("div", { class: "controls" }, choice, slider, position), list);
  const steps = () => runs[choice.selectedIndex].samples.steps;
  let shownStep;

  function show(wanted) {
    const entry = nearest(steps(), wanted);
    const { step, logged, samples } = entry;
    shownStep = step;
    node.className = `card pane ${runs[choice.selectedIndex].colour}`;
    slider.max = steps().length - 1;
    slider.value = steps().indexOf(entry);
    position.textContent = `step ${formatNumber(step)}`;
    const views = samples.map((sample, index) => sampleView(sample, samples[index - 1]));
    const rest = samples.length < logged && note(`The first ${samples.length} of ${logged}.`);
    list.replaceChildren(html("div", {}, views, rest));
  }

  choice.selectedIndex = runs.indexOf(firstRun);
  choice.onchange = () => show(shownStep);
  slider.oninput = () => {
    show(steps()[slider.value].step);
    onStep(shownStep);
  };
  return { node, show };
}

function samplesSection(allRuns) {
  const runs = allRuns.filter((run) => run.samples.steps.length > 0);
  if (runs.length === 0) return section("samples", "Samples", note("None recorded."));

  // Several runs open at the last step that all have. One run shows its start and its end.
  const compares = runs.length > 1;
  const shown = compares ? runs.slice(0, MOST_PANES) : [runs[0], runs[0]];
  const [steps, ...others] = shown.map((run) => run.samples.steps.map(({ step }) => step));
  const lastStep = steps.findLast((step) => others.every((each) => each.includes(step))) ?? 0;
  const together = html("input", { type: "checkbox" });
  together.checked = compares;
  const onStep = (step) => together.checked && panes.forEach((pane) => pane.show(step));
  const panes = shown.map((run) => samplePane(runs, run, onStep));
  panes.forEach((pane, index) => pane.show(compares || index > 0 ? lastStep : 0));

  const thinned = runs
    .filter(({ samples }) => samples.steps.length < samples.logged_steps)
    .map(({ name, samples }) => {
      return `${samples.steps.length} of ${formatNumber(samples.logged_steps)} steps of ${name}`;
    });
  return section(
    "samples",
    "Samples",
    thinned.length > 0 && note(`Thinned to ${thinned.join(", ")}. samples.jsonl has them all.`),
    note(html("label", {}, together, "Move the steps together")),
    html("div", { class: "columns" }, panes.map((pane) => pane.node)),
  );
}
