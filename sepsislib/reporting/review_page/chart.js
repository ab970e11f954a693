// Draw one stay as SVG: a panel each for treatment, the score and the vital signs, on a shared axis of hours.
const VITAL_PANELS = [
  ["Heart rate (beats/min)", "HR"],
  ["Respiratory rate (breaths/min)", "Resp"],
  ["Systolic pressure, and mean in grey (mmHg)", "SBP", "MAP"],
  ["Temperature (°C)", "Temp"],
  ["Pulse oximetry (%)", "O2Sat"],
];
const LEFT_MARGIN = 46, RIGHT_MARGIN = 10, TITLE_HEIGHT = 22;

function appendSvg(parent, tag, attributes, text = "") {
  const element = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

function formatScore(score, settings) {
  return settings.is_probability ? `${+(100 * score).toPrecision(3)}%` : `${+score.toPrecision(4)}`;
}

function drawStay(container, stay, { hours, treatments }, settings) {
  const width = container.clientWidth, firstHour = hours[0].hour - 1;
  const lastHour = Math.max(hours.at(-1).hour, stay.onset_hour ?? 0) + 1;
  const clampHour = (hour) => Math.min(Math.max(hour, firstHour), lastHour);
  const getX = (hour) => LEFT_MARGIN + (width - LEFT_MARGIN - RIGHT_MARGIN) * (clampHour(hour) - firstHour) / (lastHour - firstHour);
  container.replaceChildren();
  const svg = appendSvg(container, "svg", { role: "img", "aria-label": "The stay's treatment, score and vital signs by hour" });
  let bottom = 0;

  function addPanel(title, height) {
    const top = bottom + TITLE_HEIGHT;
    const shade = (name, from, to) => appendSvg(svg, "rect", { class: name, x: getX(from), y: top, width: getX(to) - getX(from), height });
    bottom = top + height;
    appendSvg(svg, "text", { x: LEFT_MARGIN, y: top - 5 }, title);
    if (stay.last_evaluated_hour < hours.at(-1).hour) shade("unscored", stay.last_evaluated_hour + 0.5, lastHour);
    if (stay.onset_hour !== null) {
      shade("window", stay.onset_hour - 12.5, stay.onset_hour - 0.5);
      appendSvg(svg, "path", { class: "onset", d: `M${getX(stay.onset_hour)} ${top}v${height}` });
    }
    shade("frame", firstHour, lastHour);
    return top;
  }

  // Draw the columns `names`, and return the function from a value to its y coordinate.
  function addSeriesPanel(title, names, height, formatTick, extraValues = []) {
    const series = names.map((name) => hours.filter((row) => row[name] !== null).map((row) => [row.hour, row[name]]));
    const values = [...series.flat().map(([, value]) => value), ...extraValues];
    const top = addPanel(series.flat().length ? title : `${title}: not recorded`, height);
    const low = Math.min(...values), high = Math.max(...values);
    const getY = (value) => top + 7 + (height - 14) * (high > low ? (high - value) / (high - low) : 0.5);
    for (const tick of values.length ? new Set([low, high]) : []) {
      appendSvg(svg, "text", { x: LEFT_MARGIN - 4, y: getY(tick) + 4, "text-anchor": "end" }, formatTick(tick));
    }
    series.forEach((points, index) => {
      const coordinates = points.map(([hour, value]) => `${getX(hour)} ${getY(value)}`), style = index ? " secondary" : "";
      appendSvg(svg, "polyline", { class: `series${style}`, "data-name": names[index], points: coordinates.join(" ") });
      if (points.length < width / 5) appendSvg(svg, "path", { class: `points${style}`, d: coordinates.map((point) => `M${point}h0`).join("") });
    });
    return getY;
  }

  const treatmentTop = addPanel(stay.has_treatment_records ? "Treatment" : "Treatment: not recorded", 30);
  for (const { hour, variable } of treatments.filter((event) => event.hour <= lastHour)) {
    const [name, shape] = variable === "Culture" ? ["culture", "m0 16l5 6-5 6-5-6z"] : ["antibiotic", "m-5 4h10l-5 9z"];
    appendSvg(svg, "path", { class: name, d: `M${getX(hour)} ${treatmentTop}${shape}` });
  }
  const thresholds = settings.threshold === null ? [] : [settings.threshold];
  const title = (settings.is_probability ? "Risk" : "Score") + (thresholds.length ? ", with the threshold dotted" : "");
  const getY = addSeriesPanel(title, ["risk"], 120, (score) => formatScore(score, settings), [...thresholds, ...(settings.is_probability ? [0] : [])]);
  for (const threshold of thresholds) appendSvg(svg, "path", { class: "threshold", d: `M${getX(firstHour)} ${getY(threshold)}H${getX(lastHour)}` });
  for (const row of hours.filter((row) => row.alert)) appendSvg(svg, "circle", { class: "alert", cx: getX(row.hour), cy: getY(row.risk), r: 4.5 });
  for (const [title, ...names] of VITAL_PANELS) addSeriesPanel(title, names, 50, String);

  const tickStep = [1, 2, 6, 12, 24, 48, 168, 720].find((step) => (lastHour - firstHour) / step < width / 55) ?? 2400;
  for (let hour = Math.ceil(firstHour / tickStep) * tickStep; hour <= lastHour; hour += tickStep) {
    appendSvg(svg, "path", { class: "frame", d: `M${getX(hour)} ${bottom}v4` });
    appendSvg(svg, "text", { x: getX(hour), y: bottom + 16, "text-anchor": "middle" }, hour);
  }
  appendSvg(svg, "text", { x: (width + LEFT_MARGIN) / 2, y: bottom + 32, "text-anchor": "middle" }, "hours since ICU admission");
  svg.setAttribute("viewBox", `0 0 ${width} ${bottom + 38}`);
}
