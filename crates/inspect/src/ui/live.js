// Keeps the page equal to what the server draws, and adds ages, keys, copying and the theme.
"use strict";

const PAUSE_MS = 200;
const RETRY_MS = 2000;
/** The server answers sooner, even if nothing has changed. */
const TIME_LIMIT_MS = 40000;
const ANNOUNCE_MS = 2500;

/** The request that waits for a change. */
let waiting = new AbortController();
let isPaused = false;
/** The browser may run on another machine than `towline ui`. */
let clockOffsetMs = 0;

/**
 * What identifies a node among its siblings, if anything does.
 * @param {Node} node
 * @returns {string | null}
 */
function keyOf(node) {
  if (!(node instanceof Element)) return null;
  return node.getAttribute("data-key") ?? node.getAttribute("id") ?? node.getAttribute("href");
}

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
    if (name !== "open" && live.getAttribute(name) !== value) live.setAttribute(name, value);
  }
  patchChildren(live, wanted);
}

/**
 * @param {Element} live
 * @param {Element} wanted
 */
function patchChildren(live, wanted) {
  const children = [...wanted.childNodes];
  const wantedKeys = new Set(children.map(keyOf));
  /** @type {Map<string, ChildNode>} */
  const keyed = new Map();
  for (const child of [...live.childNodes]) {
    const key = keyOf(child);
    if (key === null) continue;
    if (wantedKeys.has(key) && !keyed.has(key)) keyed.set(key, child);
    else child.remove();
  }
  let next = live.firstChild;
  for (const child of children) {
    const key = keyOf(child);
    // A node with no key that stands in the way has no counterpart, or gets a new one later.
    while (key !== null && keyed.has(key) && next && keyOf(next) === null) next = removeAndAdvance(next);
    const match = key === null ? next && keyOf(next) === null && next : keyed.get(key);
    if (key !== null) keyed.delete(key);
    if (match === next && next) next = next.nextSibling;
    else live.insertBefore(match || child, next);
    if (match) patch(match, child);
  }
  while (next) next = removeAndAdvance(next);
}

/**
 * @param {ChildNode} node
 * @returns {ChildNode | null}
 */
function removeAndAdvance(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

/**
 * Rounds as kubectl and `towline status` do.
 * @param {number} seconds
 */
function span(seconds) {
  if (seconds < 120) return `${seconds}s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)}m`;
  if (seconds < 172800) return `${Math.floor(seconds / 3600)}h`;
  return `${Math.floor(seconds / 86400)}d`;
}

/** @param {ParentNode} root */
function showAges(root) {
  for (const time of root.querySelectorAll("time")) {
    const seconds = Math.floor((Date.now() + clockOffsetMs - Date.parse(time.dateTime)) / 1000);
    const age = span(Math.max(seconds, 0));
    const relative = seconds < -1 ? `in ${span(-seconds)}` : `${age} ago`;
    const text = time.className === "age" ? age : relative;
    if (time.textContent !== text) time.textContent = text;
  }
}

/** @param {string} text */
function show(text) {
  const page = new DOMParser().parseFromString(text, "text/html");
  const live = document.querySelector("main");
  const wanted = page.querySelector("main");
  if (!live || !wanted) return;
  clockOffsetMs = Number(page.body.dataset.now) - Date.now();
  showAges(wanted);
  const focused = document.activeElement;
  const place = placeOf(focused);
  patch(live, wanted);
  document.title = page.title;
  // Clusters change places with their health, and the focus goes along.
  if (document.activeElement === focused) return;
  if (focused instanceof HTMLElement && focused.isConnected) focused.focus({ preventScroll: true });
  else linkAt(place)?.focus({ preventScroll: true });
}

/**
 * Waits for the page to change. Returns false if `towline ui` does not answer.
 * @param {AbortController} request
 */
async function awaitChange(request) {
  const timer = setTimeout(() => request.abort("timeout"), TIME_LIMIT_MS);
  const headers = { "If-None-Match": document.querySelector("main")?.dataset.digest ?? "" };
  try {
    const answer = await fetch(location.href, { headers, signal: request.signal });
    const text = await answer.text();
    if (answer.ok && !request.signal.aborted) show(text);
    return answer.ok || answer.status === 304;
  } catch {
    return request.signal.aborted && request.signal.reason !== "timeout";
  } finally {
    clearTimeout(timer);
  }
}

/** A hidden tab holds no connection, since a browser allows only six for all of them. */
async function follow() {
  for (;;) {
    const request = (waiting = new AbortController());
    const isAnswered = document.hidden || isPaused || (await awaitChange(request));
    document.getElementById("gone")?.toggleAttribute("hidden", isAnswered);
    document.body.classList.toggle("gone", !isAnswered);
    if (isAnswered && request.signal.aborted) continue;
    await new Promise((resolve) => setTimeout(resolve, isAnswered ? PAUSE_MS : RETRY_MS));
  }
}

/** @typedef {{href: string, index: number}} Place A link, among those with its address. */

/** @param {string} href */
function linksTo(href) {
  return [...document.querySelectorAll("a")].filter((link) => link.getAttribute("href") === href);
}

/**
 * @param {Element | null} link
 * @returns {Place | null}
 */
function placeOf(link) {
  const href = link?.getAttribute("href");
  return href ? { href, index: linksTo(href).findIndex((other) => other === link) } : null;
}

/** @param {Place | null} place */
function linkAt(place) {
  if (!place) return undefined;
  const links = linksTo(place.href);
  return links[place.index] ?? links[0];
}

/**
 * The cell of a grid or of the matrix that a key leads to.
 * @param {HTMLElement} cell
 * @param {string} key
 * @returns {HTMLElement | undefined}
 */
function neighbour(cell, key) {
  const cells = [...(cell.closest(".grid, tbody")?.querySelectorAll("a") ?? [])];
  const place = cells.findIndex((other) => other === cell);
  const own = cell.getBoundingClientRect();
  /** @param {HTMLElement[]} onward */
  const inNextRow = (onward) => {
    /** @param {HTMLElement} other @param {DOMRect} box */
    const isBeside = (other, box) => Math.abs(other.getBoundingClientRect().top - box.top) < box.height / 2;
    /** @param {HTMLElement} other */
    const distance = (other) => Math.abs(other.getBoundingClientRect().left - own.left);
    const row = onward.find((other) => !isBeside(other, own))?.getBoundingClientRect();
    return row && onward.filter((other) => isBeside(other, row)).sort((a, b) => distance(a) - distance(b))[0];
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

/** @param {HTMLFormElement} form */
function applyFilters(form) {
  const fields = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
  // The first field names the page, even if it is empty.
  const query = new URLSearchParams(fields.filter(([, value], index) => index === 0 || value !== ""));
  history.replaceState(history.state, "", `?${query}`);
  setPaused(false);
}

/** @param {boolean} paused */
function setPaused(paused) {
  isPaused = paused;
  document.getElementById("pause")?.setAttribute("aria-pressed", String(paused));
  waiting.abort();
}

/** @param {string} text */
async function copy(text) {
  const announcement = document.getElementById("announcement");
  if (!announcement) return;
  const words = await navigator.clipboard.writeText(text).then(() => "Copied: ", () => "The browser refused to copy: ");
  announcement.textContent = words + text;
  setTimeout(() => announcement.textContent === words + text && announcement.replaceChildren(), ANNOUNCE_MS);
}

function switchTheme() {
  const root = document.documentElement;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
}

addEventListener("keydown", (event) => {
  const from = event.target;
  if (!(from instanceof HTMLElement) || event.ctrlKey || event.metaKey || event.altKey) return;
  const isSearch = event.key === "/" && !from.matches("input, select");
  const next = from.matches("a.cell") ? neighbour(from, event.key) : undefined;
  const target = isSearch ? document.getElementById("filter") : next;
  if (!target) return;
  event.preventDefault();
  target.focus();
});

addEventListener("input", ({ target }) => {
  const form = target instanceof Element && target.closest("form");
  if (form) applyFilters(form);
});

// The filters are applied already, and loading the page again would lose the focus.
addEventListener("submit", (event) => event.preventDefault());

addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLElement)) return;
  const link = target.closest("a");
  if (link) history.replaceState(placeOf(link), "");
  if (target.id === "theme") switchTheme();
  if (target.id === "pause") setPaused(!isPaused);
  // The encoded query holds no quote. The token is left out, since it carries this user's rights.
  if (target.id === "share") copy(`${target.dataset.command} '${new URLSearchParams(location.search)}'`);
  if (target.matches(".copy")) copy(target.previousElementSibling?.textContent ?? "");
});

addEventListener("visibilitychange", () => waiting.abort());

addEventListener("DOMContentLoaded", () => {
  clockOffsetMs = Number(document.body.dataset.now) - Date.now();
  showAges(document);
  setInterval(() => document.hidden || showAges(document), 1000);
  // After Back, the focus is on the link that was followed.
  const followed = linkAt(history.state);
  for (let fold = followed?.closest("details"); fold; fold = fold.parentElement?.closest("details")) fold.open = true;
  followed?.focus();
  follow();
});

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
