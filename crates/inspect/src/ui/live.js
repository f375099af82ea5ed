// Keeps the page equal to what the server draws now, and adds the keys and the theme.
"use strict";

const PAUSE_MS = 1000;
const TIME_LIMIT_MS = 40000;
let latest = 0;

/**
 * Changes only what differs, so that focus, selection and open details stay.
 * @param {Node} live
 * @param {Node} wanted
 */
function patch(live, wanted) {
  if (live.isEqualNode(wanted)) return;
  if (!(live instanceof Element && wanted instanceof Element) || live.tagName !== wanted.tagName) {
    live.parentNode?.replaceChild(wanted, live);
    return;
  }
  for (const name of live.getAttributeNames()) {
    if (name !== "open" && !wanted.hasAttribute(name)) live.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (live.getAttribute(name) !== value) live.setAttribute(name, value);
  }
  const [old, fresh] = [[...live.childNodes], [...wanted.childNodes]];
  fresh.forEach((child, index) => (index < old.length ? patch(old[index], child) : live.append(child)));
  old.slice(fresh.length).forEach((child) => child.remove());
}

async function refresh() {
  const turn = ++latest;
  const limit = new AbortController();
  setTimeout(() => limit.abort(), TIME_LIMIT_MS);
  const wanted = await fetch(location.href, { signal: limit.signal })
    .then((answer) => answer.text())
    .then((text) => new DOMParser().parseFromString(text, "text/html").querySelector("main"))
    .catch(() => null);
  const live = document.querySelector("main");
  if (turn !== latest || !live) return;
  document.getElementById("gone")?.toggleAttribute("hidden", wanted !== null);
  document.body.classList.toggle("gone", !wanted);
  if (!wanted) return;
  const focused = document.activeElement;
  const target = focused?.getAttribute("href");
  patch(live, wanted);
  // Clusters change places with their health, and the focus goes along.
  if (target && focused?.getAttribute("href") !== target) {
    const moved = [...live.querySelectorAll("a")].find((link) => link.getAttribute("href") === target);
    moved?.focus({ preventScroll: true });
  }
}

async function follow() {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    if (!document.hidden) await refresh();
  }
}

/**
 * The cell of a grid that a key leads to.
 * @param {HTMLElement} cell
 * @param {string} key
 * @returns {HTMLElement | undefined}
 */
function neighbour(cell, key) {
  const cells = [...(cell.parentElement?.querySelectorAll("a") ?? [])];
  const place = cells.findIndex((other) => other === cell);
  /** @param {HTMLElement[]} onward */
  const inNextRow = (onward) => {
    const top = onward.find((other) => other.offsetTop !== cell.offsetTop)?.offsetTop;
    /** @param {HTMLElement} other */
    const distance = (other) => Math.abs(other.offsetLeft - cell.offsetLeft);
    return onward.filter((other) => other.offsetTop === top).sort((a, b) => distance(a) - distance(b))[0];
  };
  switch (key) {
    case "ArrowRight": return cells[place + 1];
    case "ArrowLeft": return cells[place - 1];
    case "ArrowDown": return inNextRow(cells.slice(place));
    case "ArrowUp": return inNextRow(cells.slice(0, place).reverse());
    case "Home": return cells[0];
    case "End": return cells[cells.length - 1];
    default: return undefined;
  }
}

addEventListener("keydown", (event) => {
  const from = event.target;
  if (!(from instanceof HTMLElement) || event.ctrlKey || event.metaKey || event.altKey) return;
  const isSearch = event.key === "/" && !(from instanceof HTMLInputElement);
  const next = from.matches(".grid a") ? neighbour(from, event.key) : undefined;
  const target = isSearch ? document.getElementById("filter") : next;
  if (!target) return;
  event.preventDefault();
  target.focus();
});

addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement)) return;
  history.replaceState(null, "", `?${new URLSearchParams({ q: target.value })}`);
  refresh();
});

addEventListener("click", ({ target }) => {
  if (!(target instanceof Element) || target.id !== "theme") return;
  const root = document.documentElement;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
});

follow();
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
