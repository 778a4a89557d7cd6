"use strict";
// The search, the kinds and the theme live in the address, so that a link shows what its sender saw.
const element = id => document.getElementById(id);
const cards = [...document.querySelectorAll(".finding")].map(card => ({ card, text: card.textContent.toLowerCase() }));
const kindButtons = [...document.querySelectorAll("nav button")];
let state = new URLSearchParams(location.hash.slice(1));

function show() {
  const query = state.get("q") ?? "";
  const words = query.toLowerCase().split(/\s+/);
  const kinds = state.getAll("kind");
  for (const { card, text } of cards) {
    card.hidden = (kinds.length > 0 && !kinds.includes(card.dataset.kind)) || !words.every(word => text.includes(word));
  }
  for (const button of kindButtons) {
    button.setAttribute("aria-pressed", kinds.includes(button.dataset.kind));
  }
  const shown = cards.filter(({ card }) => !card.hidden).length;
  element("shown").textContent = shown < cards.length ? `Showing ${shown} of ${cards.length}.` : "";
  element("search").value = query;
  document.documentElement.dataset.theme = state.get("theme") ?? "";
}

function change(edit) {
  edit();
  history.replaceState(null, "", `#${state}`);
  show();
}

element("search").oninput = event => change(() => state.set("q", event.target.value));
for (const button of kindButtons) {
  const kind = button.dataset.kind;
  button.onclick = () => change(() => (state.has("kind", kind) ? state.delete("kind", kind) : state.append("kind", kind)));
}
element("theme").onclick = () => {
  const isDark = state.has("theme") ? state.get("theme") === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  change(() => state.set("theme", isDark ? "light" : "dark"));
};
element("unfold").onclick = event => {
  const unfold = event.target.textContent === "Unfold all";
  cards.forEach(({ card }) => (card.open = unfold));
  event.target.textContent = unfold ? "Fold all" : "Unfold all";
};
onhashchange = () => {
  state = new URLSearchParams(location.hash.slice(1));
  show();
};
element("controls").hidden = cards.length === 0;
show();
