"use strict";

// Sorting and searching. Without this script, the page still shows everything.

function sortKey(cell, isText) {
  if (isText) return cell.textContent;
  const number = Number((cell.dataset.value ?? cell.textContent).replace(/[,%<>]|(?<=\d)-/g, ""));
  return Number.isNaN(number) ? -Number.MAX_VALUE : number;
}

function sortBy(table, heading) {
  const column = heading.cellIndex;
  const isText = column === 0;
  const isAscending = heading.ariaSort ? heading.ariaSort === "descending" : isText;
  const compare = isText ? new Intl.Collator("en", { numeric: true }).compare : (a, b) => a - b;
  const rows = [...table.tBodies[0].rows].map((row) => [sortKey(row.cells[column], isText), row]);
  rows.sort(([a], [b]) => (isAscending ? compare(a, b) : compare(b, a)));
  table.tBodies[0].replaceChildren(...rows.map(([, row]) => row));
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", isAscending ? "ascending" : "descending");
}

for (const heading of document.querySelectorAll(".sortable thead th")) {
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  button.addEventListener("click", () => sortBy(heading.closest("table"), heading));
  heading.append(button);
}

const tools = document.querySelector(".tools");
const rules = [...document.querySelectorAll("#rule-table tbody tr")];

function filterRules() {
  const words = document.getElementById("search").value.toLowerCase().split(/\s+/);
  const marks = [...tools.querySelectorAll(":checked")].map((box) => box.id);
  for (const row of rules) {
    const text = row.cells[0].textContent.toLowerCase();
    row.hidden = !(words.every((w) => text.includes(w)) && marks.every((m) => m in row.dataset));
  }
  const shown = rules.filter((row) => !row.hidden).length;
  document.getElementById("shown").value = `${shown} of ${rules.length} rules`;
}

tools.addEventListener("input", filterRules);
tools.hidden = false;
filterRules();
