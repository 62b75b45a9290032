"use strict";

// Step 0 is the start. Rows and views are all on the page, and this chooses among them.
function start(player) {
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
    player.classList.toggle("fresh", stepOf(view) === step);
    player.classList.toggle("offending", Boolean(rows[step - 1]?.matches(".offends")));
    player.classList.toggle("ended", step === rows.length);
    player.querySelector("output").value = step ? `Step ${step} of ${rows.length}` : "After setup";
    reveal();
  }

  // Scrolls the diagram, and never the page.
  function reveal() {
    const row = rows[current - 1];
    const middle = row ? row.offsetTop + row.offsetHeight / 2 - diagram.clientHeight / 2 : 0;
    diagram.scrollTop = current === rows.length ? diagram.scrollHeight : middle;
  }

  const moves = {
    first: () => 0,
    back: () => stops().findLast((step) => step < current) ?? 0,
    next: () => stops().find((step) => step > current) ?? rows.length,
    last: () => rows.length,
  };
  const keys = { Home: "first", ArrowLeft: "back", ArrowRight: "next", End: "last" };
  all("button").forEach((button) => (button.onclick = () => show(moves[button.dataset.go]())));
  rows.forEach((row, index) => (row.onclick = () => show(index + 1)));
  filter?.addEventListener("change", () => {
    show(current);
    if (!stops().includes(current)) show(moves.back());
  });
  const run = player.closest("details");
  run.addEventListener("toggle", reveal);
  run.addEventListener("keydown", (event) => {
    if (run.open && keys[event.key] && !event.altKey && !event.ctrlKey && !event.metaKey) {
      event.preventDefault();
      show(moves[keys[event.key]]());
    }
  });
  show(current);
}

// A link to a run opens it, ready for the keyboard.
function follow(hash) {
  const run = document.getElementById(hash.slice(1));
  if (run?.matches("details")) {
    run.open = true;
    run.querySelector(".player")?.focus({ preventScroll: true });
    run.scrollIntoView();
  }
}

document.documentElement.classList.add("scripted");
document.querySelectorAll(".player").forEach(start);
addEventListener("hashchange", () => follow(location.hash));
addEventListener("load", () => follow(location.hash));
addEventListener("click", (event) => follow(event.target.closest("a")?.hash ?? ""));
