// Draws replies as elements. Text goes in as text nodes and never as markup.
const MAX_CLASSES = 6;
const MAX_ROWS = 7;
const MAX_WARNINGS = 5;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function percent(probability) {
  if (probability > 0.9995) return "> 99.9%";
  if (probability < 0.0005) return "< 0.1%";
  return `${(100 * probability).toFixed(1)}%`;
}

function signed(value) {
  const digits = Math.abs(value).toFixed(2);
  if (Math.abs(value) < 0.005) return digits;
  return (value < 0 ? "−" : "+") + digits;
}
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const note = (...children) => element("p", "note", ...children);
const failure = (error) => element("p", "notice bad", error.message);

function table(className, rows, ...headings) {
  const head = element("thead", "", element("tr", "", ...headings.map((each) => element("th", "", each))));
  return element("table", className, headings.length ? head : "", element("tbody", "", ...rows));
}

// Returns the largest of some [name, amount] pairs, and then the sum of the others as one pair.
function leading(pairs) {
  const ranked = pairs.toSorted((a, b) => b[1] - a[1]);
  const rest = ranked.slice(MAX_CLASSES);
  if (rest.length <= 1) return ranked;
  const total = rest.reduce((sum, [, amount]) => sum + amount, 0);
  return [...ranked.slice(0, MAX_CLASSES), [element("em", "", `the other ${rest.length}`), total]];
}

function barRow(name, text, size, kind) {
  const bar = element("i", size < 0 ? "against" : "");
  bar.style.setProperty("--size", size.toFixed(4));
  let parts = [name];
  if (typeof name === "string") {
    // A long name may break after an underscore.
    parts = name.split(/(?<=_)/).flatMap((part) => [part, element("wbr")]);
  }
  return element("tr", "", element("th", "", ...parts), element("td", "", text), element("td", kind, bar));
}

// A warning that many rows share is given once.
function drawWarnings(warnings = [], where = () => "") {
  const alike = [...Map.groupBy(warnings, (each) => `${each.column}: ${each.message}`)];
  const lines = alike.slice(0, MAX_WARNINGS).map(([text, all]) => `${text}${where(all)}.`);
  if (alike.length > MAX_WARNINGS) lines.push(`And ${alike.length - MAX_WARNINGS} more like these.`);
  return lines.map((line) => element("p", "notice", line));
}

function drawAnswer({ classes, labels: [label], probabilities: [row], sets, explanations, warnings }, coverage) {
  const ranked = leading(row.map((p, index) => [classes[index], p]));
  const confidence = percent(row[classes.indexOf(label)]);
  const drawn = [element("p", "verdict", label, " ", element("span", "", confidence)), ...drawWarnings(warnings)];
  if (sets) {
    const chips = sets[0].map((each) => element("span", "chip", each));
    drawn.push(note(`${100 * coverage}% prediction set `, ...chips));
  }
  drawn.push(table("probabilities", ranked.map(([name, p]) => barRow(name, percent(p), p, "bar"))));
  if (explanations) drawn.push(...drawExplanation(explanations[0]));
  return drawn;
}

function drawExplanation({ label, against, baseline, rest, contributions }) {
  const parts = contributions.map((each) => [each.feature, each.value]);
  if (Math.abs(rest) >= 0.005) parts.push([element("em", "", "all the others"), rest]);
  parts.push([element("em", "", "baseline"), baseline]);
  const largest = Math.max(...parts.map(([, value]) => Math.abs(value))) || 1;
  const total = contributions.reduce((sum, each) => sum + each.value, baseline + rest);
  return [
    element("h3", "", `Why ${label}, and not ${against}`),
    note(`These add up to the log-odds, ${signed(total)}.`),
    table("explanation", parts.map(([name, value]) => barRow(name, signed(value), value / largest, "bar signed"))),
  ];
}

// Returns a cell as `polylogit predict` writes it.
// A leading apostrophe keeps a spreadsheet from running text as a formula.
function csvCell(value) {
  const text = /^[=+\-@\t\r]/.test(value) && isNaN(value) ? `'${value}` : `${value}`;
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function drawPredictions(name, { classes, labels, probabilities, warnings }) {
  const header = ["label", ...classes.map((each) => `p_${each}`)];
  const lines = [header, ...labels.map((label, row) => [label, ...probabilities[row]])];
  const link = element("a", "button", "Download the predictions");
  link.href = URL.createObjectURL(new Blob(lines.map((line) => `${line.map(csvCell).join(",")}\n`), { type: "text/csv" }));
  link.download = `${name.replace(/\.[^.]*$/, "")}-predictions.csv`;
  const first = labels.slice(0, MAX_ROWS).map((label, row) => {
    const p = probabilities[row][classes.indexOf(label)];
    return barRow(label, percent(p), p, "bar");
  });
  const counts = new Map();
  for (const label of labels) counts.set(label, 1 + (counts.get(label) ?? 0));
  const totals = leading([...counts]).map(([label, rows]) => barRow(label, rows.toLocaleString("en"), rows / labels.length, "bar"));
  return [
    element("div", "titled", element("h3", "", `${name}: ${counted(labels.length, "row")}`), link),
    ...drawWarnings(warnings, (all) => ` (${counted(all.length, "row")}, from row ${all[0].row})`),
    element("div", "grid",
      element("div", "", table("", first, "The first answers", "Probability", "")),
      element("div", "", table("totals", totals, "All the answers", "Rows", ""))),
  ];
}
