"use strict";

const STOP_WORD = /^(a|an|and|are|do|does|for|how|i|in|is|of|on|or|the|to|what|which|why|with)$/i;

// Return one regular expression per term of `query`. Each matches at the start of a word, and ignores a plural's "s".
function parseQuery(query) {
  const words = query.split(/\s+/).map(term => term.replace(/^["'“‘(]+|["'”’),.;:?!]+$/g, "")).filter(Boolean);
  const terms = words.every(word => STOP_WORD.test(word)) ? words : words.filter(word => !STOP_WORD.test(word));
  const stems = terms.map(term => term.replace(/(?<=^\p{L}{3,}[^\Ws])s$/u, ""));
  const escapeTerm = term => term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return stems.map(stem => new RegExp(`(?<![\\p{L}\\p{N}])${escapeTerm(stem)}\\p{L}*`, "iu"));
}

// Wrap each match of `patterns` under `root` in a <mark>, except in collapsed code.
function markMatches(root, patterns) {
  const pattern = new RegExp(patterns.map(({ source }) => source).join("|"), "giu");
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const textNodes = [];
  while (walker.nextNode()) textNodes.push(walker.currentNode);
  for (const node of textNodes.filter(node => !node.parentElement.closest("details.code, .origin"))) {
    for (const match of [...node.data.matchAll(pattern)].reverse()) {
      const range = new Range();
      range.setStart(node, match.index);
      range.setEnd(node, match.index + match[0].length);
      range.surroundContents(document.createElement("mark"));
    }
  }
}

function getLinkTarget() {
  return document.getElementById(decodeURIComponent(location.hash.slice(1)));
}

function showSearchMatch() {
  const patterns = parseQuery(new URLSearchParams(location.search).get("match") ?? "");
  if (!patterns.length) return;
  markMatches(document.querySelector("article"), patterns);
  if (performance.getEntriesByType("navigation")[0]?.type !== "navigate") return; // the browser restores the position
  const match = getLinkTarget()?.querySelector("mark");
  match?.scrollIntoView({ block: "center", inline: "nearest", behavior: "instant" });
}

function openLinkedCode() {
  getLinkTarget()?.closest(".cell-anchors")?.nextElementSibling.setAttribute("open", "");
}

// site.css shows a scroll hint on an overflowing container, and chooses what its table header sticks to.
function updateOverflow() {
  const containers = [...document.querySelectorAll(".wide")];
  const overflows = containers.map(container => container.scrollWidth > container.clientWidth + 1);
  containers.forEach((container, index) => (container.dataset.overflows = overflows[index]));
}

function observeOverflow() {
  updateOverflow();
  // Deferred, because a resize inside the observer's callback is an error.
  new ResizeObserver(() => requestAnimationFrame(updateOverflow)).observe(document.querySelector("article"));
}

// A browser would fit the PNG itself to the viewport, so show it in a scrollable dialog.
function enlargeFigure(image) {
  const dialog = Object.assign(document.createElement("dialog"), { className: "enlarged" });
  const closeButton = Object.assign(document.createElement("button"), { textContent: "Close" });
  const enlarged = Object.assign(new Image(), { src: image.src, alt: image.alt });
  enlarged.width = Math.max(image.naturalWidth, 1.5 * image.clientWidth);
  enlarged.addEventListener("click", () => enlarged.classList.toggle("fitted"));
  closeButton.addEventListener("click", () => dialog.close());
  dialog.addEventListener("close", () => dialog.remove());
  dialog.append(closeButton, enlarged);
  document.body.append(dialog);
  dialog.showModal();
}

function handleLinkClick(event) {
  const link = event.target.closest("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (link.matches(".enlarge")) {
    event.preventDefault();
    enlargeFigure(link.querySelector("img"));
  }
  link.closest("dialog")?.close(); // a sidebar's drawer
}

addEventListener("click", handleLinkClick);
addEventListener("hashchange", openLinkedCode);
addEventListener("DOMContentLoaded", openLinkedCode);
addEventListener("DOMContentLoaded", observeOverflow);
addEventListener("load", () => requestAnimationFrame(showSearchMatch)); // after the browser's scroll to the fragment
