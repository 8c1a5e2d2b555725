// The controls of the traces: which runs are shown, and what part of them.
"use strict";

const PRINT_WIDTH = 680; // pixels, which fit both A4 and US Letter
const sides = [...document.querySelectorAll("#runs > div")].map((box) => ({
  box,
  menu: box.querySelector("select"),
  plot: box.querySelector(".plot"),
  run: null,
  picked: null,
}));
// What both sides share, and what outlasts a redraw.
const state = {
  zoomed: null,
  dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // A swipe must scroll the page.
  hidden: new Set(),
  colours: new Map(JSON.parse(document.getElementById("kind-colours").textContent)),
  printing: false,
};

const shownSides = () => sides.filter((side) => side.run);
const wholeRange = () => [0, 1.02 * Math.max(...shownSides().map((side) => side.run.bounds.makespan))];

function redraw() {
  const ink = state.printing ? "#000" : getComputedStyle(document.body).color;
  const view = { ...state, ink, runs: shownSides().map((side) => side.run), range: state.zoomed ?? wholeRange() };
  for (const side of sides) side.box.querySelector(".shown").hidden = !side.run;
  document.getElementById("trace-controls").hidden = !view.runs.length;
  return Promise.all(shownSides().map((side) => draw(side, view)));
}

async function draw(side, view) {
  const width = view.printing ? PRINT_WIDTH : side.box.clientWidth;
  const { data, layout } = traceFigure(side.run, view, side.picked, width);
  const detail = side.box.querySelector(".detail");
  side.box.querySelector(".about").textContent = aboutRun(side.run);
  detail.hidden = side.picked === null;
  detail.textContent = detail.hidden ? "" : aboutTask(side.run, side.picked);
  const isNew = !side.plot.data;
  const modeBarButtons = [["toImage", "zoom2d", "pan2d", "autoScale2d"]];
  await Plotly.react(side.plot, data, layout, { displaylogo: false, doubleClick: "autosize", modeBarButtons });
  if (isNew) listen(side);
}

function listen(side) {
  side.plot.on("plotly_relayout", (change) => {
    if (change.dragmode) state.dragmode = change.dragmode;
    else if (change["xaxis.autorange"]) state.zoomed = null;
    else if ("xaxis.range[0]" in change) state.zoomed = [change["xaxis.range[0]"], change["xaxis.range[1]"]];
    else return;
    redraw();
  });
  side.plot.on("plotly_click", ({ points }) => {
    side.picked = points[0].customdata ?? null;
    redraw();
  });
}

function listKinds() {
  const present = new Set(shownSides().flatMap((side) => side.run.kinds));
  const buttons = [...state.colours].filter(([kind]) => present.has(kind)).map(([kind, colour]) => {
    const button = document.createElement("button");
    Object.assign(button, { textContent: kind.slice(0, 40), title: kind, ariaPressed: !state.hidden.has(kind) });
    button.style.setProperty("--colour", colour);
    button.onclick = () => {
      if (!state.hidden.delete(kind)) state.hidden.add(kind);
      button.ariaPressed = !state.hidden.has(kind);
      for (const side of shownSides()) if (side.run.kinds[side.run.kind[side.picked]] === kind) side.picked = null;
      redraw();
    };
    return button;
  });
  document.getElementById("kinds").replaceChildren(...buttons);
}

async function load(side) {
  const chosen = side.menu.value;
  const packed = document.querySelectorAll("script.trace")[chosen];
  const run = packed ? await unpack(packed.textContent) : null;
  if (side.menu.value !== chosen) return; // Another was chosen meanwhile.
  Object.assign(side, { run, picked: null });
  state.zoomed = null;
  listKinds();
  await redraw();
}

function move({ scale = 1, shift = 0 }) {
  const [whole, [from, to]] = [wholeRange()[1], state.zoomed ?? wholeRange()];
  const span = Math.min(whole, (to - from) * scale);
  const start = Math.max(0, Math.min(whole - span, (from + to - span) / 2 + shift * span));
  state.zoomed = span < whole ? [start, start + span] : null;
  redraw();
}

// It lets a keyboard reach the tasks that a pointer would click.
function pickNextLongest() {
  for (const side of shownSides()) {
    const tasks = visibleTasks(side.run, { ...state, range: state.zoomed ?? wholeRange() });
    tasks.sort((a, b) => side.run.length[b] - side.run.length[a]);
    side.picked = tasks[tasks.indexOf(side.picked) + 1] ?? null;
  }
  redraw();
}

function redrawFor(printing) {
  state.printing = printing;
  redraw();
}

for (const side of sides) {
  side.menu.onchange = () => load(side);
  // After Back, a browser restores the menu without an event, and only once this script has run.
  addEventListener("pageshow", side.menu.onchange);
}
for (const button of document.querySelectorAll("[data-scale], [data-shift]")) button.onclick = () => move(button.dataset);
document.getElementById("next-task").onclick = pickNextLongest;
for (const button of document.querySelectorAll("[data-open]")) {
  button.onclick = async () => {
    sides[0].menu.value = button.dataset.open;
    await load(sides[0]);
    sides[0].menu.focus({ preventScroll: true });
    document.getElementById("trace-controls").scrollIntoView();
  };
}
addEventListener("resize", redraw);
addEventListener("beforeprint", () => redrawFor(true));
addEventListener("afterprint", () => redrawFor(false));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
