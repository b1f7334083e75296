// The console is a client of the same API as any other.
const LIVE_MILLISECONDS = 2000;
const find = (id) => document.getElementById(id);
let key = sessionStorage.getItem("polylogit-key");

async function ask(url, init = {}) {
  const headers = { ...init.headers };
  if (key) headers.Authorization = `Bearer ${key}`;
  const reply = await fetch(url, { ...init, headers }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (reply.ok) return reply.text();
  const { error } = await reply.json().catch(() => ({}));
  throw new Error(error ?? `The server answered ${reply.status}.`);
}

// A reviver for JSON. A label may be an integer too long for a JavaScript number, which is then kept as text.
function keepLongIntegers(_, value, context) {
  if (Math.abs(value) > Number.MAX_SAFE_INTEGER) return context?.source ?? value;
  return value;
}

async function predict(url, type, body) {
  const text = await ask(url, { method: "POST", headers: { "Content-Type": type }, body });
  return JSON.parse(text, keepLongIntegers);
}

// Returns a function that fills a panel. Only its latest call shows, in whatever order the replies come.
function filler(panel, ...kept) {
  let latest = 0;
  return async (draw) => {
    latest += 1;
    const call = latest;
    const drawn = await draw().catch((error) => [failure(error)]);
    if (call === latest) panel.replaceChildren(...kept, ...drawn);
  };
}

function readField({ value, name, dataset: { kind } }) {
  if (kind !== "record" && !value.trim()) return null;
  if (kind === "numeric") return Number(value);
  try {
    return kind === "record" || kind === "vector" ? JSON.parse(value) : value;
  } catch (error) {
    throw new Error(`${name || "The row"} is not JSON: ${error.message}`);
  }
}

function readRow() {
  const fields = [...document.querySelectorAll("#row [data-kind]")];
  if (fields[0]?.dataset.kind === "record") return JSON.stringify({ instances: [readField(fields[0])] });
  const row = Object.fromEntries(fields.map((field) => [field.name, readField(field)]));
  return JSON.stringify({ instances: [row] });
}

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

// Shows the same request as a curl command. `body` returns curl's options for the body.
function showCurl(url, type, body) {
  const lines = [`curl ${quoted(url)}`, `-H ${quoted(`Content-Type: ${type}`)}`];
  if (key) lines.push('-H "Authorization: Bearer $API_KEY"');
  try {
    find("curl").textContent = [...lines, body()].join(" \\\n  ");
  } catch (error) {
    find("curl").textContent = `# ${error.message.replaceAll("\n", " ")}`;
  }
  find("copy").textContent = "Copy";
}

async function copyCurl() {
  getSelection().selectAllChildren(find("curl"));
  // Browsers lend the clipboard only to HTTPS and localhost. Elsewhere the line is left selected.
  await navigator.clipboard?.writeText(find("curl").textContent);
  find("copy").textContent = navigator.clipboard ? "Copied" : "Selected";
}

function startForm(url, coverage) {
  const showRow = () => showCurl(url, "application/json", () => `-d ${quoted(readRow())}`);
  showRow();
  find("model").addEventListener("input", showRow);
  const fill = filler(find("answer"), find("answer").firstElementChild);
  find("model").addEventListener("submit", async (event) => {
    event.preventDefault();
    await fill(async () => drawAnswer(await predict(url, "application/json", readRow()), coverage));
    find("answer").scrollIntoView({ block: "nearest" });
  });
}

// This and `startCsv` return the function that sends a file.
function startPictures(url, coverage) {
  const model = JSON.parse(find("picture").dataset.picture);
  const explained = new URL(url);
  if (model.places) explained.searchParams.set("explain", Object.keys(model.places).length);
  const [heading, invitation] = find("answer").children;
  const fill = filler(find("answer"), heading);
  const typeOf = (file) => file.type?.startsWith("image/") ? file.type : "application/octet-stream";
  const showFile = (file) => showCurl(url, typeOf(file), () => `--data-binary ${quoted(`@./${file.name ?? "picture.png"}`)}`);
  const send = (file) => {
    showFile(file);
    return fill(async () => drawPictureAnswer(await predict(explained, typeOf(file), file), coverage, file, model));
  };
  showFile({ type: "image/png" });
  if (model.pad) {
    startPad(find("pad"), find("clear"), model, send);
    find("clear").addEventListener("click", () => fill(async () => [invitation]));
  }
  return fromInput(find("picture-file"), find("answer"), send);
}

function startCsv(url) {
  const fill = filler(find("predictions"));
  return fromInput(find("file"), find("predictions"), (file) => {
    URL.revokeObjectURL(find("predictions").querySelector("a")?.href ?? "");
    find("predictions").replaceChildren(note(`Predicting ${file.name}…`));
    return fill(async () => drawPredictions(file.name, await predict(url, "text/csv", file)));
  });
}

function fromInput(input, panel, send) {
  const sendAndShow = async (file) => {
    if (!file) return;
    await send(file);
    input.value = ""; // so that the same file can be chosen again once it is corrected
    panel.scrollIntoView({ block: "nearest" });
  };
  input.onchange = () => sendAndShow(input.files[0]);
  return sendAndShow;
}

function startDropping(sendCsv, sendPicture) {
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dragging", type === "dragover");
      if (type !== "drop") return;
      const [file] = event.dataTransfer.files;
      const isPicture = sendPicture && (!sendCsv || file?.type.startsWith("image/"));
      if (isPicture) sendPicture(file);
      else sendCsv(file);
    });
  }
}

// Refreshes the live panel for ever. `before` is the last count of requests, from which the rate is worked out.
async function watch(url, before) {
  let now;
  try {
    if (!document.hidden) {
      find("live").innerHTML = await ask(url); // which the server has escaped
      now = { count: Number(find("requests").dataset.count), seconds: performance.now() / 1000 };
      const rate = before && (now.count - before.count) / (now.seconds - before.seconds);
      if (rate >= 0) find("rate").textContent = `${rate.toLocaleString("en", { maximumFractionDigits: 1 })} a second now`;
    }
  } catch (error) {
    find("live").replaceChildren(failure(error));
  }
  setTimeout(watch, LIVE_MILLISECONDS, url, now);
}

function start() {
  if (!find("model")) return;
  const { predict: path, options, live } = find("model").dataset;
  let url = location.origin + path;
  if (options) url += `?${options}`;
  const coverage = new URLSearchParams(options).get("coverage");
  find("copy").onclick = copyCurl;
  if (find("row")) startForm(url, coverage);
  const sendCsv = find("file") ? startCsv(path) : null;
  const sendPicture = find("picture") ? startPictures(url, coverage) : null;
  startDropping(sendCsv, sendPicture);
  watch(live);
}

// The server gives the real page to a request that has the key, which only a script can add.
async function unlock() {
  const alert = find("unlock").querySelector("[role=alert]");
  try {
    const page = new DOMParser().parseFromString(await ask(location.href), "text/html");
    if (page.getElementById("unlock")) throw new Error("That key is wrong.");
    sessionStorage.setItem("polylogit-key", key);
    document.querySelector("main").replaceWith(page.querySelector("main"));
    start();
  } catch (error) {
    Object.assign(alert, { hidden: false, textContent: error.message });
  }
}

if (find("unlock")) {
  find("unlock").onsubmit = (event) => {
    event.preventDefault();
    key = new FormData(event.target).get("key").trim();
    unlock();
  };
  if (key) unlock();
} else {
  key = null;
  start();
}
