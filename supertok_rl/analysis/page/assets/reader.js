"use strict";
// Ribbons and the reader. Whatever came from a trace reaches the page through textContent only.
const { categories, traces } = JSON.parse(document.getElementById("traces").textContent);
const FIRST_ROWS = 14;
const MORE_ROWS = 40;
const LANES = [[true, "Right"], [false, "Wrong"], [null, "Not graded"]];

const byId = (id) => document.getElementById(id);
const rootStyle = getComputedStyle(document.documentElement);
const colourOf = (name) => rootStyle.getPropertyValue(`--${name}`);
const moveColours = categories.map(colourOf);
const spoken = (category) => categories[category].replace("_", " ");
const count = (value) => value.toLocaleString("en");
const outcome = (trace) => LANES.find(([correct]) => correct === trace.correct)[1];

let rows = FIRST_ROWS;
let opened = null;

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function drawRibbon(canvas, trace, share = 1) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const scale = ((width - 2) * share) / Math.max(trace.shown, 1);
  const band = height - 7;
  const fill = (colour, start, end, top, depth, least = 0) => {
    pen.fillStyle = colour;
    pen.fillRect(start * scale, top, Math.max((end - start) * scale, least), depth);
  };
  fill(colourOf("uncued"), 0, trace.shown, 1, band);
  for (const [start, end, category] of trace.moves) fill(moveColours[category], start, end, 1, band);
  fill(colourOf("answer"), trace.answer, trace.shown, 1, band);
  for (const [start, end] of trace.cycles) fill(colourOf("ink"), start, end, band + 2, 3, 1);
  for (const [start, end] of trace.recoveries) fill(colourOf("verification"), start, end, band + 2, 3, 1.5);
  if (trace.stop !== null) {
    fill("#fff", trace.stop - 1.5 / scale, trace.stop, 0, height, 6);
    fill(colourOf("ink"), trace.stop, trace.stop, 0, height, 3);
  }
}

function chosenLanes() {
  const [stage, problem, view] = ["stage", "problem", "view"].map((id) => byId(id).value);
  const wanted = (trace) => (problem ? trace.group === Number(problem) : view !== "random" || trace.random);
  const order = {
    random: () => 0,
    repeats: (a, b) => b.repeated - a.repeated,
    longest: (a, b) => b.length - a.length,
  }[view];
  const pool = traces.filter((trace) => trace.stage === stage && wanted(trace)).sort(order);
  return LANES.map(([correct, name]) => [name, pool.filter((trace) => trace.correct === correct)]).filter(
    ([, members]) => members.length,
  );
}

function showRibbons() {
  const lanes = chosenLanes();
  const shown = lanes.map(([name, members]) => {
    const first = members.slice(0, rows);
    return [name, byId("view").value === "random" ? first.sort((a, b) => b.length - a.length) : first];
  });
  const longest = Math.max(1, ...shown.flatMap(([, members]) => members.map((trace) => trace.shown)));
  const canvases = [];
  const ribbon = (trace) => {
    const canvas = element("canvas");
    canvases.push([canvas, trace]);
    const title = `${outcome(trace)}, ${count(trace.length)} ${trace.unit}: ${trace.problem}`;
    const properties = { className: "ribbon", title, ariaLabel: title, ariaPressed: trace === opened };
    const button = element("button", properties, count(trace.length), canvas);
    button.addEventListener("click", () => {
      for (const other of document.querySelectorAll(".ribbon")) other.ariaPressed = other === button;
      openTrace(trace);
      byId("reader").scrollIntoView({ block: "nearest", behavior: "smooth" });
    });
    return button;
  };
  const lane = ([name, members]) => {
    const heading = element("h4", {}, `${name} `, element("small", {}, `with length in ${members[0].unit}`));
    return element("div", {}, heading, ...members.map(ribbon));
  };
  byId("lanes").replaceChildren(...(shown.length ? shown.map(lane) : ["No trace in this page matches."]));
  for (const [canvas, trace] of canvases) drawRibbon(canvas, trace, byId("scale").checked ? trace.shown / longest : 1);
  byId("more").hidden = lanes.every(([, members]) => members.length <= rows);
  return shown;
}

// The marks overlap freely, so the text is cut wherever any of them starts or ends.
function markedText(trace) {
  const characters = Array.from(trace.text); // offsets count code points, and JavaScript's strings do not
  const layers = { cue: trace.cues, cycle: trace.cycles, recovery: trace.recoveries, repeat: trace.repeats };
  layers.supertoken = trace.supertokens;
  const edges = new Set([0, characters.length, trace.stop ?? 0]);
  for (const spans of Object.values(layers)) for (const [start, end] of spans) edges.add(start).add(end);
  const cuts = [...edges].sort((a, b) => a - b);
  const next = Object.fromEntries(Object.keys(layers).map((name) => [name, 0]));
  const marked = document.createDocumentFragment();
  cuts.forEach((start, index) => {
    if (start === trace.stop) {
      const line = marked.appendChild(element("span", { className: "stop" }));
      line.dataset.label = `The detector would close the thinking here (${trace.reason})`;
    }
    const piece = element("span", { textContent: characters.slice(start, cuts[index + 1] ?? start).join("") });
    piece.dataset.start = start;
    for (const [name, spans] of Object.entries(layers)) {
      while (spans[next[name]]?.[1] <= start) next[name]++;
      const span = spans[next[name]];
      if (!span || span[0] > start) continue;
      piece.classList.add(name);
      if (name === "supertoken" && span[0] === start) piece.classList.add("joint");
      if (name === "cue") {
        piece.style.setProperty("--colour", moveColours[span[2]]);
        piece.title = spoken(span[2]);
      }
    }
    marked.append(piece);
  });
  return marked;
}

function openTrace(trace) {
  opened = trace;
  byId("trace-title").textContent = `${outcome(trace)}: ${trace.problem}`;
  byId("trace-origin").textContent = trace.about;
  byId("prompt").textContent = trace.prompt;
  byId("prompt").parentElement.hidden = !trace.prompt;
  byId("text").replaceChildren(markedText(trace));
  byId("text").scrollTop = 0;
  const line = ([label, value, kind]) =>
    element("tr", { className: kind }, element("td", {}, label), element("td", {}, value));
  byId("score").replaceChildren(...trace.score.map(line));
  byId("score-note").textContent = trace.why;
  drawRibbon(byId("overview"), trace);
}

function listProblems() {
  const groups = new Map();
  for (const trace of traces) {
    if (!groups.has(trace.group)) groups.set(trace.group, []);
    groups.get(trace.group).push(trace);
  }
  for (const [group, members] of groups) {
    if (members.length > 1) byId("problem").append(new Option(members[0].problem, group));
  }
  byId("problem").parentElement.hidden = byId("problem").length === 1;
}

byId("overview").addEventListener("click", (event) => {
  const offset = (event.offsetX / event.target.clientWidth) * opened.shown;
  const piece = [...byId("text").children].findLast((span) => Number(span.dataset.start) <= offset);
  if (piece) byId("text").scrollTop = piece.offsetTop - 40;
});
byId("more").addEventListener("click", () => {
  rows += MORE_ROWS;
  showRibbons();
});
byId("ribbon-controls").addEventListener("change", showRibbons);
addEventListener("resize", () => {
  showRibbons();
  drawRibbon(byId("overview"), opened);
});

listProblems();
// The reader starts on a short trace that has something to show.
const drawn = showRibbons().flatMap(([, members]) => members.toReversed());
openTrace(drawn.find((trace) => trace.cycles.length && trace.recoveries.length) ?? drawn[0] ?? traces[0]);
showRibbons();
