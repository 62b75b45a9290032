"use strict";

// Step 0 is the start. Rows and views are all on the page, and this chooses among them.
// It is started when its run is first opened, since a page may have hundreds.
function start(run) {
  const player = run.querySelector(":scope > .player:not(.started)");
  if (!player) return;
  player.classList.add("started");
  const all = (selector) => [...player.querySelectorAll(selector)];
  const [rows, views, changes] = [all(".diagram li"), all(".view"), all(".changes")];
  const [diagram, filter] = [player.querySelector(".diagram"), player.querySelector("input")];
  const stepOf = (element) => Number(element.dataset.step);
  const stops = () => [0, ...rows.flatMap((row, index) => (row.hidden ? [] : [index + 1]))];
  let current = rows.length;

  function show(step) {
    current = step;
    rows.forEach((row, index) => {
      row.hidden = Boolean(filter?.checked) && !row.matches(".key") && index + 1 < rows.length;
      row.classList.toggle("later", index >= step);
      row.ariaCurrent = index + 1 === step ? "step" : null;
    });
    const view = views.findLast((other) => stepOf(other) <= step);
    views.forEach((other) => (other.hidden = other !== view));
    changes.forEach((other) => (other.hidden = stepOf(other) !== step));
    player.classList.toggle("fresh", Boolean(view) && stepOf(view) === step);
    player.classList.toggle("offending", Boolean(rows[step - 1]?.matches(".offends")));
    player.classList.toggle("ended", step === rows.length);
    player.querySelector("output").value = step ? `Step ${step} of ${rows.length}` : "After setup";
  }

  // A diagram opens at its start, and scrolls only once the reader steps.
  function go(step) {
    show(step);
    (rows[step - 1] ?? diagram.firstElementChild).scrollIntoView({ block: "nearest" });
  }

  const moves = {
    first: () => 0,
    back: () => stops().findLast((step) => step < current) ?? 0,
    next: () => stops().find((step) => step > current) ?? rows.length,
    last: () => rows.length,
  };
  const keys = { Home: "first", ArrowLeft: "back", ArrowRight: "next", End: "last" };
  all("button").forEach((button) => (button.onclick = () => go(moves[button.dataset.go]())));
  rows.forEach((row, index) => (row.onclick = () => show(index + 1)));
  filter?.addEventListener("change", () => {
    show(current);
    if (!stops().includes(current)) show(moves.back());
  });
  run.addEventListener("keydown", (event) => {
    if (run.open && keys[event.key] && !event.altKey && !event.ctrlKey && !event.metaKey) {
      event.preventDefault();
      go(moves[keys[event.key]]());
    }
  });
  show(current);
}

document.documentElement.classList.add("scripted");
document.querySelectorAll(".run[open]").forEach(start);
addEventListener("toggle", (event) => event.target.open && start(event.target), true);
