// Sorting and filtering the table of cells, and opening what a printout needs.
"use strict";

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

// A word such as workers=2, or "2 workers", must equal that column. Any other may stand anywhere in the row.
function matchesWord(cell, word) {
  const plain = (text) => text.toLowerCase().replace(/^param[ _]|[\s,_]/g, "");
  const [name, value] = word.split("=").map(plain);
  const values = [...cell.rows[0].cells];
  if (value) return values.some((td) => plain(td.dataset.name) === name && plain(td.textContent) === value);
  const texts = [...values, cell.querySelector(".flag")].map((part) => part.textContent);
  return [cell.title, ...texts].some((text) => plain(text).includes(name));
}

function makeFilterable(table) {
  const input = document.getElementById("filter");
  input.oninput = () => {
    const text = input.value.replace(/\s*=\s*/g, "=").replace(/(?<!\S)([\d,]+) (sample|chunk|worker|thread|node)s?\b/g, "$2s=$1");
    const words = text.split(/\s+/).filter(Boolean);
    const cells = [...table.tBodies];
    for (const cell of cells) cell.hidden = !words.every((word) => matchesWord(cell, word));
    const count = cells.filter((cell) => !cell.hidden).length;
    document.getElementById("matches").textContent = `${count} of ${cells.length} cells`;
  };
  input.oninput();
}

for (const table of document.querySelectorAll("#cells")) {
  makeSortable(table);
  makeFilterable(table);
}
addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details.printed")) details.open = true;
});
