// One trace as Plotly's data and layout. trace_page.py makes its input.
"use strict";

const NARROW = 520; // Below this many pixels, the labels make way for the chart.
const [RED, GRID] = ["#e02424", "#8884"];
const MOST_BARS = 3000; // beyond this many tasks in view, plain lines are drawn, without hover
const PANELS = [
  { title: "tasks left", lines: ["submitted", "ready"] },
  { title: "PCA pass", lines: ["passes"] },
  { title: "GFLOP/s", lines: ["gflops"] },
  { title: "MB/s moved", lines: ["bandwidth"] },
  { title: "GB held", lines: ["memory"] },
];

// Plotly reads tags in any text.
const escaped = (text) => String(text).replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const duration = (seconds) => (seconds < 1 ? `${(1000 * seconds).toPrecision(3)} ms` : `${seconds.toPrecision(3)} s`);

async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const run = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  for (const name of ["start", "length", "queued"]) run[name] = run[name].map((value) => value / 1e6);
  run.end = run.start.map((start, task) => start + run.length[task]);
  run.parents = run.parents.map((distances, task) => distances.map((distance) => task - distance));
  run.lanes = run.workers.reduce((total, worker) => total + worker.lanes, 0);
  return run;
}

const workerOf = (run, task) => run.workers.findLast((worker) => worker.first <= run.lane[task]);

function segments(pieces, style) {
  const x = pieces.flatMap(([from, , to]) => [from, to, null]);
  const y = pieces.flatMap(([, from, , to]) => [from, to, null]);
  return { type: "scatter", mode: "lines", hoverinfo: "skip", x, y, ...style };
}

function visibleTasks(run, { range, hidden }) {
  const isShown = run.kinds.map((kind) => !hidden.has(kind));
  return [...run.start.keys()].filter((task) => isShown[run.kind[task]] && run.end[task] >= range[0] && run.start[task] <= range[1]);
}

function taskMarks(run, view, laneHeight) {
  const visible = visibleTasks(run, view);
  const byKind = run.kinds.map(() => []);
  for (const task of visible) byKind[run.kind[task]].push(task);
  return byKind.map((tasks, kind) => {
    const color = view.colours.get(run.kinds[kind]);
    const shared = { name: escaped(run.kinds[kind]) };
    if (visible.length > MOST_BARS) {
      const pieces = tasks.map((task) => [run.start[task], run.lane[task], run.end[task], run.lane[task]]);
      return segments(pieces, { ...shared, line: { color, width: Math.min(18, 0.7 * laneHeight), simplify: false } });
    }
    return {
      ...shared,
      type: "bar",
      orientation: "h",
      width: 0.7,
      base: tasks.map((task) => run.start[task]),
      x: tasks.map((task) => run.length[task]),
      y: tasks.map((task) => run.lane[task]),
      customdata: tasks,
      hovertext: tasks.map((task) => `${escaped(run.key[task])}<br>${duration(run.length[task])}`),
      hoverinfo: "text",
      marker: { color, line: { color, width: 0.4 } },
    };
  });
}

function overlays(run, view, picked) {
  const longest = run.outliers.filter((task) => !view.hidden.has(run.kinds[run.kind[task]]));
  const outliers = longest.sort((a, b) => run.length[b] - run.length[a]).slice(0, 500);
  const chosen = picked === null ? [] : [picked];
  const waits = chosen.flatMap((task) => run.parents[task].map((p) => [run.end[p], run.lane[p], run.start[task], run.lane[task]]));
  const over = (tasks, shift) => ({
    type: "scatter",
    mode: "markers",
    hoverinfo: "skip",
    x: tasks.map((task) => run.start[task] + run.length[task] / 2),
    y: tasks.map((task) => run.lane[task] + shift),
  });
  const criticalPath = {
    ...segments([], { name: "critical path", line: { color: view.ink, width: 1.3 } }),
    x: run.chain.flatMap((task) => [run.start[task], run.end[task]]),
    y: run.chain.flatMap((task) => [run.lane[task], run.lane[task]]),
  };
  return [
    criticalPath,
    { ...over(outliers, -0.38), name: "outlier", marker: { symbol: "triangle-down", color: RED, size: 7 } },
    { ...over(chosen, 0), name: "selected", marker: { symbol: "circle-open", color: view.ink, size: 14, line: { width: 2 } } },
    segments(waits, { name: "waited for", mode: "lines+markers", marker: { size: 4 }, line: { color: RED, width: 1.5, dash: "dot" } }),
  ];
}

function panelMarks(run, name, color, yaxis) {
  const values = run.series[name];
  if (name === "passes") {
    return segments(values.map(([pass, start, end]) => [start, pass, end, pass]), { yaxis, name, line: { color, width: 4 } });
  }
  const x = values.map((_, bin) => ((bin + 0.5) * run.bounds.makespan) / values.length);
  return { yaxis, name, type: "scatter", mode: "lines", x, y: values, line: { color, width: 1.3, shape: "hvh" } };
}

// The workers' names and idleness, as the ticks of the lanes.
function laneAxis(run, isNarrow) {
  const labelled = run.workers.filter((_, index) => index % Math.ceil(run.workers.length / 20) === 0);
  const name = ({ node, worker }) => `${node} ${worker.includes("://") ? `:${worker.split(":").pop()}` : worker}`;
  const label = (worker) => (isNarrow ? `#${run.workers.indexOf(worker) + 1}` : escaped(name(worker).slice(-16)));
  return {
    range: [run.lanes - 0.4, -0.6],
    tickvals: labelled.map((worker) => worker.first + (worker.lanes - 1) / 2),
    ticktext: labelled.map((worker) => `${label(worker)}<br>${Math.round(worker.idleness)}% idle`),
    fixedrange: true,
    showgrid: false,
    zeroline: false,
  };
}

function boundMarks(run, view, bottom) {
  const [from, to] = view.range;
  const bounds = Object.entries(run.bounds).filter(([, x]) => x >= from && x <= to);
  const line = (name) => ({ width: 1.2, color: view.ink, dash: name === "makespan" ? "solid" : "dash" });
  const note = { showarrow: false, yref: "paper", y: 1, yanchor: "bottom" };
  return {
    shapes: bounds.map(([name, x]) => ({ type: "line", x0: x, x1: x, yref: "paper", y0: bottom, y1: 1, line: line(name) })),
    annotations: bounds.map(([name, x], row) => ({
      ...note,
      x,
      yshift: 13 * row,
      xanchor: 2 * x > from + to ? "right" : "left",
      text: `${name} ${duration(x)}`,
    })),
  };
}

// `view` is what two runs side by side share: the range of time, the colours, and all the runs.
function traceFigure(run, view, picked, width) {
  const lanes = Math.max(...view.runs.map((other) => other.lanes));
  const panels = PANELS.filter((panel) => view.runs.some((other) => other.series[panel.lines[0]].length));
  const [gantt, each] = [Math.min(700, Math.max(110, 34 * lanes)), 76];
  const height = gantt + each * panels.length;
  const data = [...taskMarks(run, view, gantt / lanes), ...overlays(run, view, picked)];
  const layout = {
    width,
    height: height + 114,
    margin: { t: 70, b: 44, l: width < NARROW ? 60 : 110, r: 8, autoexpand: false },
    font: { size: 11, color: view.ink },
    paper_bgcolor: "#0000",
    plot_bgcolor: "#0000",
    modebar: { bgcolor: "#0000", color: "#888", activecolor: view.ink },
    hoverlabel: { bgcolor: "#333" },
    barmode: "overlay",
    hovermode: "closest",
    dragmode: view.dragmode,
    showlegend: false,
    xaxis: { range: [...view.range], title: { text: "Seconds", standoff: 4 }, anchor: "free", position: 0, zeroline: false, gridcolor: GRID },
    yaxis: { ...laneAxis(run, width < NARROW), domain: [1 - gantt / height, 1] },
    ...boundMarks(run, view, 1 - gantt / height),
  };
  panels.forEach((panel, index) => {
    const all = view.runs.flatMap((other) => other.series[panel.lines[0]]).map((value) => value[0] ?? value);
    const bottom = (each * (panels.length - 1 - index)) / height;
    layout[`yaxis${index + 2}`] = {
      domain: [bottom, bottom + (each - 16) / height],
      range: [0, 1.12 * Math.max(...all) || 1],
      title: { text: panel.title, font: { size: 11 } },
      fixedrange: true,
      nticks: 4,
      gridcolor: GRID,
      zerolinecolor: GRID,
    };
    data.push(...panel.lines.map((name, line) => panelMarks(run, name, line ? "#D55E00" : view.ink, `y${index + 2}`)));
  });
  return { data, layout };
}

function aboutRun(run) {
  const shares = run.split.filter((row) => row.resource === "gpu").map((row) => `${row.kind} ${Math.round(100 * row.actual)}% (ideally ${Math.round(100 * row.ideal)}%)`);
  return [
    run.about,
    shares.length ? `On GPUs: ${shares.join(", ")}.` : "",
    run.start.length < run.count ? `Only ${run.start.length} of its ${run.count} tasks fit in this page; "mkscale trace --html" draws all.` : "",
    run.start.length > MOST_BARS ? "Zoom in to hover and click." : "",
  ].filter(Boolean).join(" ");
}

function aboutTask(run, task) {
  const parents = run.parents[task].toSorted((a, b) => run.end[b] - run.end[a]);
  const lines = parents.slice(0, 8).map((p) => `· ${run.key[p]}, which ended on ${workerOf(run, p).worker} at ${duration(run.end[p])}`);
  return [
    `${run.key[task]} ran on ${workerOf(run, task).worker} from ${duration(run.start[task])} for ${duration(run.length[task])}, after ${duration(run.queued[task])} of being ready.`,
    parents.length ? `It waited for ${parents.length}, the last to end first:` : "It depends on no task shown here.",
    ...lines,
  ].join("\n");
}
