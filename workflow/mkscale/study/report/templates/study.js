// The controls of a study's page: the chosen advice, the table of cells, and what a printout opens.
"use strict";

const FILLERS = new Set("and for in of on prefer take the to use with".split(" "));

function showOnly(parts, chosen) {
  for (const [index, part] of parts.entries()) part.hidden = index !== chosen;
  return parts[chosen];
}

function showAdvice() {
  const work = document.getElementById("work").selectedIndex;
  const sizes = showOnly(document.querySelectorAll(".sizes"), work).control;
  const ladder = showOnly(document.querySelectorAll(".ladder"), work);
  showOnly(ladder.querySelectorAll(".rung"), sizes.selectedIndex);
}

// A browser may refuse the clipboard. The lines are then left selected.
async function copyLines(button) {
  const lines = button.nextElementSibling;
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

function makeSortable(table) {
  const collator = new Intl.Collator("en", { numeric: true });
  const number = (text) => Number(text.replaceAll(",", "").split(/%| to /)[0]);
  for (const button of table.querySelectorAll("th button")) {
    const heading = button.parentElement;
    button.onclick = () => {
      const sign = heading.ariaSort === "ascending" ? -1 : 1;
      for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
      const cells = [...table.tBodies].sort((one, other) => {
        const [a, b] = [one, other].map((cell) => cell.rows[0].cells[heading.cellIndex].textContent);
        if (!a || !b) return !a - !b; // Empty ones come last.
        const difference = number(a) - number(b);
        return sign * (Number.isNaN(difference) ? collator.compare(a, b) : difference);
      });
      for (const cell of cells) table.append(cell);
    };
  }
}

// A word such as workers=2 must equal that column. Any other may stand anywhere in the row.
function matchesWord(cell, word) {
  const plain = (text) => text.toLowerCase().replace(/^param[ _]|[\s,_]/g, "");
  const [name, value] = word.split("=").map(plain);
  const values = [...cell.rows[0].cells];
  const column = values.find((td) => plain(td.dataset.name) === name);
  if (value && column) return plain(column.textContent) === value;
  const texts = [...values, cell.querySelector(".flag")].map((part) => part.textContent);
  return !value && [cell.title, cell.dataset.status, ...texts].some((text) => plain(text).includes(name));
}

// It takes the page's own phrases too, such as "To fit 2,000 samples, use 2 workers" or "trees 100".
function filterWords(text, table) {
  const names = [...table.tHead.rows[0].cells].map((th) => th.textContent.replace(/^param /, ""));
  const columns = names.filter((name) => /^[\w ]+$/.test(name)).map((name) => name.replaceAll(" ", "[ _]"));
  return text
    .replace(/[()]|[,.:](?=\s|$)/g, " ")
    .replace(/\s*=\s*/g, "=")
    .replace(/(?<!\S)([\d,]+) (sample|chunk|worker|thread|node)s?\b/gi, "$2s=$1")
    .replace(new RegExp(`(?<!\\S)(${columns.join("|")}) (?=\\d)`, "gi"), (_, name) => `${name.replaceAll(" ", "_")}=`)
    .split(/\s+/)
    .filter((word) => word && !FILLERS.has(word.toLowerCase()));
}

function makeFilterable(table) {
  const input = document.getElementById("filter");
  input.oninput = () => {
    const [words, cells] = [filterWords(input.value, table), [...table.tBodies]];
    for (const cell of cells) cell.hidden = !words.every((word) => matchesWord(cell, word));
    const count = cells.filter((cell) => !cell.hidden).length;
    const only = `Only ${count} of ${cells.length} trials are shown, by the filter “${input.value}”.`;
    document.getElementById("matches").textContent = count < cells.length ? only : "";
  };
  addEventListener("pageshow", input.oninput);
  for (const link of document.querySelectorAll("[data-filter]")) {
    link.onclick = () => {
      input.value = link.dataset.filter;
      input.oninput();
    };
  }
}

for (const section of document.querySelectorAll("#request")) {
  section.onchange = showAdvice;
  // After Back, a browser restores the menus without an event, and only once this script has run.
  addEventListener("pageshow", showAdvice);
}
for (const button of document.querySelectorAll(".lines button")) button.onclick = () => copyLines(button);
for (const table of document.querySelectorAll("#cells")) {
  makeSortable(table);
  makeFilterable(table);
}
addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details.printed")) details.open = true;
});
