// Sorting the table, and choosing the runs whose traces are shown.
"use strict";

function makeSortable(table) {
  const collator = new Intl.Collator("en", { numeric: true });
  for (const button of table.querySelectorAll("th button")) {
    const heading = button.parentElement;
    button.onclick = () => {
      const sign = heading.ariaSort === "ascending" ? -1 : 1;
      for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
      const rows = [...table.tBodies[0].rows].sort((one, other) => {
        const [a, b] = [one, other].map((row) => row.cells[heading.cellIndex].textContent);
        if (!a || !b) return !a - !b; // empty ones last
        return sign * (Number.isNaN(a - b) ? collator.compare(a, b) : a - b);
      });
      table.tBodies[0].append(...rows);
    };
  }
}

const sides = [...document.querySelectorAll("#runs > div")].map((box) => ({ box, menu: box.querySelector("select"), plot: box.querySelector(".plot"), run: null, picked: null }));
let zoomed = null;

async function redraw() {
  const runs = sides.map((side) => side.run).filter(Boolean);
  const whole = [0, 1.02 * Math.max(...runs.map((run) => run.bounds.makespan))];
  const view = { runs, range: zoomed ?? whole, kinds: [...new Set(runs.flatMap((run) => run.kinds))] };
  for (const side of sides) {
    side.box.querySelector(".shown").hidden = !side.run;
    side.box.style.flex = side.run ? "1" : "0 0 10em";
  }
  for (const side of sides.filter((side) => side.run)) {
    const { data, layout } = traceFigure(side.run, view, side.picked);
    side.box.querySelector(".about").textContent = aboutRun(side.run);
    side.box.querySelector(".detail").textContent = side.picked === null ? "No task is selected." : aboutTask(side.run, side.picked);
    const isNew = !side.plot.data;
    const buttons = [["toImage", "zoom2d", "pan2d", "autoScale2d"]];
    await Plotly.react(side.plot, data, { ...layout, width: side.box.clientWidth }, { displaylogo: false, doubleClick: "autosize", modeBarButtons: buttons });
    if (isNew) listen(side);
  }
}

function listen(side) {
  side.plot.on("plotly_relayout", (change) => {
    if (!("xaxis.range[0]" in change || "xaxis.autorange" in change)) return;
    zoomed = change["xaxis.autorange"] ? null : [change["xaxis.range[0]"], change["xaxis.range[1]"]];
    redraw();
  });
  side.plot.on("plotly_click", ({ points }) => {
    side.picked = points[0].customdata ?? null;
    redraw();
  });
}

async function load(side) {
  const packed = document.querySelectorAll("script.trace")[side.menu.value];
  side.run = packed ? await unpack(packed.textContent) : null;
  side.picked = zoomed = null;
  await redraw();
}

document.querySelectorAll("#cells").forEach(makeSortable);
for (const side of sides) side.menu.onchange = () => load(side);
for (const button of document.querySelectorAll("[data-open]")) {
  button.onclick = async () => {
    sides[0].menu.value = [...sides[0].menu.options].find((option) => option.text === button.dataset.open).value;
    await load(sides[0]);
    document.getElementById("traces").scrollIntoView();
  };
}
addEventListener("resize", redraw);
// A page of traces alone opens with them.
if (!document.getElementById("cells")) {
  sides.forEach((side, index) => {
    if (side.menu.options.length <= index + 1) return;
    side.menu.value = index;
    load(side);
  });
}
