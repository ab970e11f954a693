// Search SEARCH_INDEX, which build.py writes. `parseQuery` and `markMatches` are in site.js.
"use strict";

const EXCERPT_LENGTH = 240; // characters
const EXCERPT_OFFSET = 70; // characters before the first match
const MAX_RESULT_COUNT = 100;

// Return each section's best passage, best first. A term may be in the page title or the heading instead of the text.
function findPassages(query, patterns) {
  const countMatches = text => patterns.filter(pattern => pattern.test(text)).length;
  const phrase = query.toLowerCase().replace(/["“”]/g, "");
  const results = [];
  for (const { url, title, passages } of SEARCH_INDEX) {
    for (const [anchor, section, text] of passages) {
      const textCount = countMatches(text);
      if (!textCount) continue;
      const termCount = countMatches(`${title} ${section} ${text}`);
      const score = textCount + 2 * text.toLowerCase().includes(phrase) + (text === section) + (text === title);
      results.push({ url, anchor, title, section, text, termCount, score });
    }
  }
  results.sort((first, second) => second.termCount - first.termCount || second.score - first.score);
  const bestResults = results.filter(({ termCount }) => termCount === results[0].termCount);
  return dropDuplicates(dropDuplicates(bestResults, "text"), "section"); // a page repeats its answer
}

// Keep the first result for each page and value of `field`.
function dropDuplicates(results, field) {
  return [...Map.groupBy(results, result => `${result.url} ${result[field]}`).values()].map(([first]) => first);
}

// For a heading, the excerpt is from the passage after it.
function getExcerpt({ url, anchor, section, text }, patterns) {
  if (text === section) {
    const { passages } = SEARCH_INDEX.find(page => page.url === url);
    text = passages[passages.findIndex(passage => passage[0] === anchor) + 1]?.[2] ?? "";
  }
  const firstMatch = patterns.map(pattern => text.search(pattern)).find(index => index >= 0) ?? 0;
  const start = text.length > EXCERPT_LENGTH ? text.lastIndexOf(" ", firstMatch - EXCERPT_OFFSET) + 1 : 0;
  const end = text.indexOf(" ", Math.max(start + EXCERPT_LENGTH, firstMatch));
  return (start ? "… " : "") + (end < 0 ? text.slice(start) : `${text.slice(start, end)} …`);
}

function renderResult(result, query, patterns) {
  const [item, link, excerpt] = ["li", "a", "p"].map(tag => document.createElement(tag));
  link.href = `${result.url}?${new URLSearchParams({ match: query })}#${result.anchor}`;
  link.textContent = result.section === result.title ? result.title : `${result.title} › ${result.section}`;
  excerpt.textContent = getExcerpt(result, patterns);
  item.append(link, excerpt);
  markMatches(item, patterns);
  return item;
}

function formatStatus(results, termCount) {
  if (!results.length) return "No match. Search covers the text and the tables, but not the code.";
  const count = results.length === 1 ? "1 section matches" : `${results.length} sections match`;
  const partial = results[0].termCount < termCount ? " some of the words, and none matches all" : "";
  return `${count}${partial}.` + (results.length > MAX_RESULT_COUNT ? ` These are the first ${MAX_RESULT_COUNT}.` : "");
}

function runSearch() {
  const query = (new URLSearchParams(location.search).get("q") ?? "").trim();
  const [input, patterns] = [document.querySelector("article input[name=q]"), parseQuery(query)];
  input.value = query;
  if (!patterns.length) return input.focus();
  const results = findPassages(query, patterns);
  const items = results.slice(0, MAX_RESULT_COUNT).map(result => renderResult(result, query, patterns));
  document.getElementById("search-results").append(...items);
  document.getElementById("search-status").textContent = formatStatus(results, patterns.length);
}

runSearch();
