// The filter, the addresses and the Back button. It goes on from player.js.

const search = document.querySelector("#filter");
const groups = [...document.querySelectorAll(".group")];
const entries = [...document.querySelectorAll(".scenario, .run")];

// Shows the scenarios and runs whose heading has every word of the filter.
function filter() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const entry of entries) {
    const heading = entry.querySelector("summary").textContent.toLowerCase();
    entry.hidden = !words.every((word) => heading.includes(word));
  }
  for (const group of groups) {
    group.hidden = !group.querySelector(".scenario:not([hidden]), .run:not([hidden])");
    group.open = words.length > 0;
  }
  document.body.classList.toggle("filtered", words.length > 0);
  const shown = entries.filter((entry) => !entry.hidden).length;
  search.labels[0].nextElementSibling.value = words.length ? `${shown} of ${entries.length} match` : "";
}

// Opens what the address names, ready for the keyboard.
function follow() {
  const target = document.getElementById(decodeURIComponent(location.hash.slice(1)));
  if (!target) return;
  if (search?.value && target.closest("[hidden], .filtered section:not(#claims, #runs)")) {
    search.value = "";
    filter();
  }
  for (let part = target; (part = part.closest("details")); part = part.parentElement) part.open = true;
  start(target);
  target.querySelector(":scope > .player")?.focus({ preventScroll: true });
  target.scrollIntoView();
}

// The page keeps each place that it leaves, since opening a run moves whatever is below it.
history.scrollRestoration = "manual";
addEventListener("click", (event) => {
  const [link, summary] = [event.target.closest("a[href^='#']"), event.target.closest("summary")];
  if (link && !event.ctrlKey && !event.metaKey && !event.shiftKey) {
    event.preventDefault();
    history.replaceState({ top: scrollY }, "");
    history.pushState(null, "", link.hash);
    follow();
  } else if (summary?.parentElement.id && !summary.parentElement.open) {
    history.replaceState(null, "", `#${summary.parentElement.id}`);
  }
});
addEventListener("popstate", ({ state }) => (state ? scrollTo(0, state.top) : follow()));
addEventListener("load", follow);
search?.addEventListener("input", filter);
