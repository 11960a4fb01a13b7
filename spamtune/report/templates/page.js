"use strict";

// Sorting and searching. Without this script, the page still shows everything.

function sortKey(cell, isText) {
  if (isText) return cell.textContent;
  const number = Number((cell.dataset.value ?? cell.textContent).replace(/[,%<>]|(?<=\d)-/g, ""));
  return Number.isNaN(number) ? -Number.MAX_VALUE : number;
}

const firstOrders = new Map();

// A heading sorts one way, then the other way, and then brings the first order back.
function sortBy(table, heading) {
  const body = table.tBodies[0];
  if (!firstOrders.has(table)) firstOrders.set(table, [...body.rows]);
  const column = heading.cellIndex;
  const isText = column === 0;
  const orders = isText ? ["ascending", "descending"] : ["descending", "ascending"];
  const order = orders[orders.indexOf(heading.ariaSort) + 1];
  const compare = isText ? new Intl.Collator("en", { numeric: true }).compare : (a, b) => a - b;
  const rows = firstOrders.get(table).map((row) => [sortKey(row.cells[column], isText), row]);
  if (order) rows.sort(([a], [b]) => (order === "ascending" ? compare(a, b) : compare(b, a)));
  body.replaceChildren(...rows.map(([, row]) => row));
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  if (order) heading.setAttribute("aria-sort", order);
}

for (const heading of document.querySelectorAll(".sortable thead th")) {
  const button = document.createElement("button");
  button.title = "Sort. A third click undoes it.";
  button.append(...heading.childNodes);
  button.addEventListener("click", () => sortBy(heading.closest("table"), heading));
  heading.append(button);
}

const tools = document.querySelector(".tools");
const rules = [...document.querySelectorAll("#rule-table tbody tr")];

// A word with * or ? is a pattern for the whole name, as in `spamtune rules`.
function matcher(word) {
  if (!/[*?]/.test(word)) return (cell) => cell.textContent.toLowerCase().includes(word);
  const source = word.replace(/[^\w*?]/g, "\\$&").replace(/\?/g, ".").replace(/\*+/g, ".*");
  const pattern = new RegExp(`^${source}$`, "i");
  return (cell) => pattern.test(cell.firstChild.textContent);
}

function filterRules() {
  const tests = document.getElementById("search").value.toLowerCase().split(/\s+/).map(matcher);
  const marks = [...tools.querySelectorAll(":checked")].map((box) => box.id);
  for (const row of rules) {
    const matches = tests.every((test) => test(row.cells[0]));
    row.hidden = !(matches && marks.every((mark) => mark in row.dataset));
  }
  const shown = rules.filter((row) => !row.hidden).length;
  document.getElementById("shown").value = `${shown} of ${rules.length} rules`;
  document.getElementById("no-rule").hidden = shown > 0;
}

tools.addEventListener("input", filterRules);
tools.hidden = false;
filterRules();

// Paper cannot be clicked open.
addEventListener("beforeprint", () => {
  const closed = document.querySelectorAll("details:not([open])");
  const setOpen = (isOpen) => closed.forEach((each) => (each.open = isOpen));
  setOpen(true);
  addEventListener("afterprint", () => setOpen(false), { once: true });
});
