// The form in which the reader enters a size and copies the lines of a request.
"use strict";

const MOST_SAMPLES = 1e9;
const byId = (id) => document.getElementById(id);
const models = JSON.parse(byId("forecasts").textContent);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const figure = (value) => (value >= 100 ? Math.round(value).toLocaleString("en") : Number(value.toPrecision(3)));

function settingInWords({ workers, threads, nodes, chunks }) {
  const ofThreads = threads > 1 ? ` of ${threads} threads` : "";
  const onNodes = nodes > 1 ? ` on ${nodes} nodes` : "";
  return `${counted(workers, "worker")}${ofThreads}${onNodes} and ${counted(chunks, "chunk")}`;
}

function withInterval(values, scale, unit) {
  if (!values) return "unknown, since the runs do not record it";
  const [middle, low, high] = [values.middle, values.low, values.high].map((value) => figure(value / scale));
  return `${middle} ${unit} (90% interval: ${low} to ${high})`;
}

function basisOf(model, { cell, usual, wasRun }) {
  const far = beyond(model.time.ranges.samples, cell.samples);
  return [
    wasRun ? "It was run at this size. These numbers come from the model of all runs, so they may differ a little from the table's." : "A forecast: this was not run.",
    usual && `The model expects ${(usual.seconds / cell.seconds).toFixed(2)}× the speed of ${settingInWords(usual)}.`,
    far > 1 && `The size lies ${figure(far)}× outside the runs, and no forecast sees a limit that they did not reach.`,
    `Within the runs, the model's margin of error is ${Math.round(100 * Math.expm1(model.time.margin))}%.`,
  ].filter(Boolean).join(" ");
}

// Marks may group the digits, as in 8,000 or 8 000.
function enteredSamples() {
  const text = byId("samples").value.trim();
  const samples = /^(\d+|\d{1,3}([,. '_]\d{3})+)$/.test(text) ? Number(text.replace(/\D/g, "")) : 0;
  return samples >= 1 && samples <= MOST_SAMPLES ? samples : null;
}

function showAdvice() {
  const [model, samples] = [models[byId("work").selectedIndex], enteredSamples()];
  const advice = samples && adviceFor(model, samples);
  byId("command").textContent = `${model.command} ${samples ?? "N"}`;
  byId("forecast").hidden = byId("lines").hidden = !advice;
  byId("notes").hidden = samples !== model.samples;
  byId("notes").firstChild.textContent = model.notes;
  Object.assign(byId("notes").lastChild, { textContent: model.next, hidden: !model.next });
  if (!advice) {
    byId("setting").textContent = samples
      ? `These runs say too little of ${counted(samples, "sample")}. The command below names the cells to run next.`
      : `Enter a whole number of samples, up to ${MOST_SAMPLES.toLocaleString("en")}.`;
    return;
  }
  byId("setting").textContent = `For ${counted(samples, "sample")}, use ${settingInWords(advice.cell)}.`;
  byId("time").textContent = withInterval(advice.time, 1, "s");
  byId("memory").textContent = withInterval(advice.memory, 1e9, "GB");
  byId("basis").textContent = basisOf(model, advice);
  for (const name of ["slurm", "pbs"]) byId(name).textContent = advice[name].join("\n");
}

// A browser may refuse the clipboard. The lines are then left selected.
async function copy(button) {
  const lines = byId(button.dataset.copy);
  button.dataset.label ??= button.textContent;
  getSelection().selectAllChildren(lines);
  try {
    await navigator.clipboard.writeText(`${lines.textContent}\n`);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected: now press Ctrl+C";
  }
  setTimeout(() => (button.textContent = button.dataset.label), 2000);
}

byId("samples").value ||= models[0].samples;
byId("work").onchange = byId("samples").oninput = showAdvice;
for (const button of document.querySelectorAll("[data-copy]")) button.onclick = () => copy(button);
showAdvice();
