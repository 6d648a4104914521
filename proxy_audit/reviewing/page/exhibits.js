// This module builds the elements that show a question's episodes.
// Everything from a run goes in through textContent, so that it stays text.

const SVG = "http://www.w3.org/2000/svg";
const RETRY_MILLISECONDS = 1000;
const SIDE_NAMES = ["Left", "Right"];

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function short(number) {
  return Number(number.toPrecision(3)).toLocaleString("en");
}

// Both sides share each plot's scales, or a small wobble would look like a large one.
function plot(line, sides) {
  const lines = sides.flatMap((side) => side.plots ?? []).filter((each) => each.name === line.name);
  const values = lines.flatMap((each) => each.values);
  const low = Math.min(...values);
  const high = Math.max(...values);
  const steps = Math.max(...sides.map((side) => side.steps ?? 1));
  const height = (value) => (high > low ? 95 - (90 * (value - low)) / (high - low) : 50);
  const points = line.values.map((value, at) => `${(100 * line.steps[at]) / steps},${height(value)}`);
  const polyline = document.createElementNS(SVG, "polyline");
  polyline.setAttribute("points", points.join(" "));
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", "0 0 100 100");
  svg.setAttribute("preserveAspectRatio", "none");
  svg.append(polyline);
  const range = element("span", "soft", `${short(low)} to ${short(high)}`);
  return element("div", "plot", element("div", "", element("span", "", line.name), range), svg);
}

function prompt(side) {
  return [element("div", "soft", "Prompt"), element("pre", "prompt", side.prompt)];
}

function contents(question, index, sharesPrompt) {
  const side = question.sides[index];
  if (side.kind === "film") {
    const film = element("img", "");
    film.alt = "A film of the episode";
    const load = () => (film.src = `films/${question.id}/${index}.gif`);
    film.addEventListener("error", () => setTimeout(load, RETRY_MILLISECONDS)); // The server may be down.
    load();
    return [film];
  }
  if (side.kind === "plots") {
    return side.plots.map((line) => plot(line, question.sides));
  }
  if (side.kind === "text") {
    const completion = element("pre", "completion", side.completion);
    return sharesPrompt ? [completion] : [...prompt(side), element("div", "soft", "Completion"), completion];
  }
  return [element("p", "", "This episode's files are missing or damaged. Skip it.")];
}

// Return an element that shows a question. Its films begin to load at once.
export function build(question) {
  const [first, second] = question.sides;
  const sharesPrompt = first.kind === "text" && first.prompt === second?.prompt;
  const figures = question.sides.map((side, index) => {
    const name = element("b", "", second ? SIDE_NAMES[index] : "Episode");
    const length = side.steps ? ` · ${side.steps.toLocaleString("en")} step${side.steps > 1 ? "s" : ""}` : "";
    return element("figure", "", element("figcaption", "", name, length), ...contents(question, index, sharesPrompt));
  });
  const built = element("div", "question", ...(sharesPrompt ? prompt(first) : []), element("div", "sides", ...figures));
  built.dataset.id = question.id;
  return built;
}
