// List the stays, and show the selected one. Text from the data is set only through textContent.
const PAGE_SIZE = 50;
const LISTS = {
  "Missed": (stay) => stay.result === "missed",
  "Caught": (stay) => stay.result === "caught",
  "False alerts": (stay) => stay.false_alerts > 0,
};
const TREATMENT_NAMES = { Antibiotic: "Antibiotic started", Culture: "Culture taken" };

const getElement = (id) => document.getElementById(id);
const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const toRecords = ({ columns, data }) => data.map((row) => Object.fromEntries(columns.map((name, index) => [name, row[index]])));
const settings = JSON.parse(getElement("settings").textContent);
const stays = toRecords(JSON.parse(getElement("listed-stays").textContent)).map((stay, index) => Object.assign(stay, { index }));
const state = { list: Object.keys(LISTS).find((name) => stays.some(LISTS[name])) ?? "Missed", page: 0, stay: null, records: null };

function appendElement(parent, tag, text = "") {
  return Object.assign(parent.appendChild(document.createElement(tag)), { textContent: text });
}

function appendButton(parent, title, subtitle, isPressed, onClick) {
  const button = appendElement(parent, "button", title);
  appendElement(button, "small", subtitle);
  return Object.assign(button, { ariaPressed: isPressed, onclick: onClick });
}

async function loadRecords(stay) {
  const encoded = getElement(`block-${Math.floor(stay.index / settings.stays_per_block)}`).textContent;
  const compressed = new Blob([Uint8Array.from(atob(encoded), (character) => character.charCodeAt(0))]);
  const block = await new Response(compressed.stream().pipeThrough(new DecompressionStream("gzip"))).json();
  const selectRows = ({ columns, data }) => toRecords({ columns, data: data.filter((row) => row[0] === stay.index) });
  return Object.fromEntries(Object.entries(block).map(([name, table]) => [name, selectRows(table)]));
}

function describeStay(stay) {
  const alerts = `${formatCount(stay.alerts, "alert")}${stay.false_alerts ? `, ${stay.false_alerts} false` : ""}`;
  if (stay.onset_hour === null) return `No sepsis; ${alerts}`;
  const treatment = { 0: ", after treatment", 1: ", before treatment" }[stay.caught_before_treatment] ?? "";
  const result = stay.result === "caught" ? `caught ${stay.hours_before_onset} h ahead${treatment}` : stay.result;
  return `Sepsis at hour ${stay.onset_hour}, ${result}; ${alerts}`;
}

function classifyAlert(stay, hour) {
  if (hour > stay.last_evaluated_hour) return "Alert, not evaluated";
  if (stay.onset_hour === null || hour < stay.onset_hour - 12) return "False alert";
  return hour < stay.onset_hour ? "Timely alert" : "Late alert";
}

function renderTimeline(stay, { hours, treatments, reasons }) {
  const reasonsByHour = new Map(reasons.map(({ hour, text }) => [hour, text]));
  const events = treatments.filter(({ variable }) => variable in TREATMENT_NAMES).map(({ hour, variable }) => [hour, TREATMENT_NAMES[variable], "", ""]);
  for (const { hour, risk, alert } of hours.filter((row) => row.alert || row.hour === stay.peak_hour)) {
    const name = alert ? classifyAlert(stay, hour) : "Worst score 1 to 12 hours before onset";
    events.push([hour, name, risk === null ? "" : formatScore(risk, settings), reasonsByHour.get(hour) ?? ""]);
  }
  if (stay.onset_hour !== null) events.push([stay.onset_hour, "Sepsis begins", "", ""]);
  getElement("timeline").replaceChildren();
  for (const cells of events.sort(([first], [second]) => first - second)) {
    const row = appendElement(getElement("timeline"), "tr");
    for (const cell of cells) appendElement(row, "td", cell);
  }
}

async function showStay(stay) {
  state.stay = stay;
  const records = stay && await loadRecords(stay);
  if (state.stay !== stay) return;  // a later selection superseded this one
  state.records = records;
  getElement("detail").hidden = !stay;
  if (!stay) return;
  getElement("heading").textContent = `Stay ${stay.patient_id}`;
  getElement("summary").textContent = `${describeStay(stay)}.${stay.admitted ? ` Hour 0 is ${stay.admitted}.` : ""}`;
  drawStay(getElement("chart"), stay, records, settings);
  renderTimeline(stay, records);
}

function markPressed(container, button) {
  for (const other of container.querySelectorAll("button")) other.ariaPressed = other === button;
}

function renderList(page = 0) {
  const query = getElement("search").value.trim().toLowerCase(), list = getElement("stays");
  const matches = stays.filter((stay) => LISTS[state.list](stay) && stay.patient_id.toLowerCase().includes(query));
  const start = page * PAGE_SIZE, shown = matches.slice(start, start + PAGE_SIZE);
  state.page = page;
  list.replaceChildren();
  for (const stay of shown) {
    appendButton(appendElement(list, "li"), stay.patient_id, describeStay(stay), stay === shown[0], async ({ currentTarget }) => {
      markPressed(list, currentTarget);
      await showStay(stay);
      if (matchMedia("(max-width: 820px)").matches) getElement("detail").scrollIntoView();
    });
  }
  list.scrollTop = 0;
  getElement("range").textContent = shown.length ? `${start + 1} to ${start + shown.length} of ${matches.length.toLocaleString("en")}` : "No stays";
  getElement("previous").disabled = !page;
  getElement("next").disabled = start + PAGE_SIZE >= matches.length;
  showStay(shown[0]);
}

for (const [name, isListed] of Object.entries(LISTS)) {
  appendButton(getElement("tabs"), name, formatCount(stays.filter(isListed).length, "stay"), name === state.list, ({ currentTarget }) => {
    state.list = name;
    markPressed(getElement("tabs"), currentTarget);
    renderList();
  });
}
getElement("search").oninput = () => renderList();
getElement("previous").onclick = () => renderList(state.page - 1);
getElement("next").onclick = () => renderList(state.page + 1);
addEventListener("resize", () => state.records && drawStay(getElement("chart"), state.stay, state.records, settings));
renderList();
