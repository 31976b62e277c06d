// The page: its sections, and the legend whose boxes choose the runs that they show.

const dataOf = (id) => JSON.parse(document.getElementById(id).textContent);
const about = dataOf("about");
const allRuns = dataOf("runs").map(readRun);

/** A section that has nothing to show is false. */
function sectionsOf(runs) {
  const curves = [forksSection, curvesSection, sourcesSection];
  const rest = [phasesSection, samplesSection, otherCurvesSection];
  const draw = (...parts) => (runs.length > 0 ? parts.map((part) => part(runs)) : []);
  const sections =
    allRuns.length > 1
      ? [comparisonSection(allRuns), ...draw(...curves, summarySection, ...rest)]
      : draw(summarySection, ...curves, ...rest);
  return sections.filter(Boolean);
}

function legend() {
  const showAll = (title, shown) =>
    on(html("button", { "data-key": `show ${title}` }, title), "click", () => {
      for (const run of allRuns) choices.set(`run ${run.name}`, shown);
      choose("new runs", shown);
    });
  const buttons = allRuns.length > 2 ? [showAll("All", true), showAll("None", false)] : [];
  return [...buttons, ...allRuns.map((run) => runBox(run, "legend"))];
}

function showSections() {
  const place = readPlace();
  const runs = allRuns.filter(isShown);
  const sections = sectionsOf(runs);
  const link = (node) => html("a", { href: `#${node.id}` }, node.firstChild.textContent);
  const problems = about.problems.map((problem) => html("p", { class: "card problem" }, problem));
  const advice = allRuns.length > 0 && runs.length === 0 ? [note("Choose a run.")] : [];
  document.querySelector("nav").replaceChildren(...sections.map(link));
  document.getElementById("legend").replaceChildren(...legend());
  document.querySelector("main").replaceChildren(...problems, ...sections, ...advice);
  const height = document.querySelector("header").offsetHeight;
  document.documentElement.style.setProperty("--header", `${height}px`);
  restorePlace(place);
}

const names = allRuns.map((run) => run.name).join(", ");
document.title = `${names && allRuns.length <= 3 ? names : `${allRuns.length} runs`} · Ebb report`;
if (about.live) document.getElementById("live").append(followLive(about.live));
showSections();
resumeAfterReload();
