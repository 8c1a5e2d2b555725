// `mkscale advise --samples N` without limits, so that the page answers for any size offline.
// It follows analysis/scaling step by step, and a test holds both to the same numbers.
// guidance.py makes `model`, with every constant and with all that was decided from measurements.
"use strict";

const PLACED = ["samples", "chunks", "workers", "nodes"];
const dot = (a, b) => a.reduce((total, value, index) => total + value * b[index], 0);
const least = (items, key) => items.reduce((best, item) => (key(item) < key(best) ? item : best));
const rounded = (value) => Math.floor(value + 0.5);
const busy = (cell) => Math.min(cell.chunks, cell.workers * cell.threads);
const isAmong = (cell, others, names) => others.some((other) => names.every((n) => other[n] === cell[n]));

function timeTerms(cell) {
  const { samples, chunks, workers, threads, nodes } = cell;
  const [waves, size] = [Math.ceil(chunks / (workers * threads)), samples / chunks];
  const [depth, hops] = [Math.log2(Math.min(chunks, workers)), Math.log2(nodes)];
  return [1, samples, samples / busy(cell), waves * size, waves, chunks, depth, workers, hops, waves * size ** 2];
}

function memoryTerms(cell) {
  return [1, cell.workers, cell.samples, (cell.samples / cell.chunks) * busy(cell), cell.chunks];
}

// How many times `value` lies outside the measured range.
const beyond = ([low, high], value) => Math.max(1, value / high, low / value);

function forecast(model, curve, terms, cell) {
  const middle = dot(terms, curve.coefficients);
  let variance = Math.abs(dot(terms, curve.covariance.map((row) => dot(row, terms)))) / middle ** 2;
  for (const [name, drift] of Object.entries(model.drift)) {
    const atWork = name === "workers" ? beyond(curve.ranges.busy, busy(cell)) : 1;
    variance += (drift * Math.log2(Math.max(atWork, beyond(curve.ranges[name], cell[name])))) ** 2;
  }
  const factor = Math.exp(Math.sqrt(curve.margin ** 2 + model.deviations ** 2 * variance));
  return { middle, low: middle / factor, high: middle * factor };
}

function covers(model, curve, cell) {
  return model.roundings.some((rounding) => {
    const place = [cell.samples, cell.chunks + rounding, cell.workers].map(Math.log);
    const excess = curve.unvaried.map(({ direction, low, high }) => {
      const along = dot(place, direction);
      return along - Math.min(high, Math.max(low, along));
    });
    const distance = (axis) => Math.abs(dot(excess, curve.unvaried.map((one) => one.direction[axis])));
    return [0, 1, 2].every((axis) => distance(axis) <= model.tolerance);
  });
}

function counts(measured, most, growth = 1, more = []) {
  const high = Math.trunc(Math.min(most, Math.max(...measured) * growth));
  const low = Math.min(...measured, high);
  const steps = Array.from({ length: 200 }, (_, step) => rounded(low * (high / low) ** (step / 199)));
  return [...new Set([...steps, ...measured, ...more])].filter((n) => low <= n && n <= high).sort((a, b) => a - b);
}

function optionsFor(model, samples) {
  const { cells, threads } = model;
  const growth = Math.max(1, samples / model.time.ranges.samples[1]);
  const alike = cells.map((cell) => Math.min(samples, Math.max(1, rounded((samples * cell.chunks) / cell.samples))));
  const options = counts(cells.map((cell) => cell.workers), Infinity).flatMap((workers) => {
    const waves = Array.from({ length: 16 }, (_, wave) => workers * threads * (wave + 1));
    const filled = Math.max(1, Math.ceil(workers / (model.fullestNode ?? Infinity)));
    const asRun = cells.filter((cell) => cell.workers === workers).map((cell) => cell.nodes);
    const chunkCounts = counts(cells.map((cell) => cell.chunks), samples, growth, [...waves, ...alike]);
    return [...new Set([filled, ...asRun])].flatMap((nodes) => chunkCounts.map((chunks) => ({ samples, chunks, workers, threads, nodes })));
  });
  const known = options.filter((cell) => covers(model, model.time, cell));
  const failed = model.failed.filter((cell) => cell.samples <= samples);
  const kept = known.filter((cell) => !isAmong(cell, failed, ["chunks", "workers"]));
  return (kept.length ? kept : known).map((cell) => ({
    ...cell,
    seconds: dot(timeTerms(cell), model.time.coefficients),
    bytes: model.memory ? dot(memoryTerms(cell), model.memory.coefficients) : 0,
  }));
}

function settled(model, options) {
  const fastest = least(options, (cell) => cell.seconds).seconds;
  const tied = options.filter((cell) => cell.seconds / fastest <= model.tie);
  const run = tied.filter((cell) => isAmong(cell, model.cells, ["chunks", "workers", "nodes"]));
  const pool = run.length ? run : tied;
  const { workers } = least(pool, (cell) => cell.workers);
  const small = pool.filter((cell) => cell.workers === workers);
  const { bytes } = least(small, (cell) => cell.bytes);
  const lean = small.filter((cell) => cell.bytes <= model.moreMemory * bytes);
  return lean.sort((a, b) => a.nodes - b.nodes || a.chunks - b.chunks)[0];
}

// It has the setting, and `usual` if that is advised over the best that was run.
function choose(model, options, samples) {
  const best = least(model.best, (cell) => Math.max(cell.samples / samples, samples / cell.samples));
  const alike = [best.chunks, rounded((best.chunks * samples) / best.samples)];
  const carried = options.filter((cell) => isAmong(cell, [best], ["workers", "nodes"]) && alike.includes(cell.chunks));
  if (!carried.length) return { cell: settled(model, options) };
  const usual = settled(model, carried);
  const faster = options.filter(
    (cell) => cell.seconds / usual.seconds < 1 / model.tie && !isAmong(cell, model.cells, PLACED),
  );
  return faster.length ? { cell: settled(model, faster), usual } : { cell: usual };
}

function requestLines(model, cell, seconds, bytes) {
  const { nodes, workers, threads } = cell;
  const cores = Math.ceil(workers / nodes) * threads;
  const megabytes = 256 * Math.ceil((model.requestMargin * bytes) / nodes / 2 ** 28);
  const minutes = model.startMinutes + Math.ceil((model.requestMargin * seconds) / 60);
  const time = [Math.floor(minutes / 60), minutes % 60, 0].map((part) => `${part}`.padStart(2, "0")).join(":");
  const [memory, gpus] = [bytes > 0, model.gpus];
  const slurm = [`nodes=${nodes}`, "ntasks-per-node=1", `cpus-per-task=${cores}`];
  slurm.push(memory && `mem=${megabytes}M`, gpus && `gres=gpu:${gpus}`, `time=${time}`);
  const chunk = [`select=${nodes}`, `ncpus=${cores}`, memory && `mem=${megabytes}mb`, gpus && `ngpus=${gpus}`];
  const pbs = [chunk.filter(Boolean).join(":"), nodes > 1 && "place=scatter", `walltime=${time}`];
  return {
    slurm: slurm.filter(Boolean).map((flag) => `#SBATCH --${flag}`),
    pbs: pbs.filter(Boolean).map((request) => `#PBS -l ${request}`),
  };
}

// It is null where the runs say too little of that size.
function adviceFor(model, samples) {
  const options = optionsFor(model, samples);
  if (!options.length) return null;
  const { cell, usual } = choose(model, options, samples);
  const time = forecast(model, model.time, timeTerms(cell), cell);
  const bytes = model.memory && forecast(model, model.memory, memoryTerms(cell), cell);
  if ([time, bytes].some((one) => one && one.high > model.widestInterval * one.middle)) return null;
  const memory = bytes && covers(model, model.memory, cell) ? bytes : null;
  const wasRun = isAmong(cell, model.cells, PLACED);
  return { cell, usual, wasRun, time, memory, ...requestLines(model, cell, time.high, rounded(memory?.high ?? 0)) };
}
