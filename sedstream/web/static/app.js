// Labels and names come from users and strangers' models, so they only ever go through textContent.

const WINDOW_S = 15;
const NEAR = 0.4; // of a threshold
const COLOURS = [[14, 17, 22], [60, 20, 100], [170, 50, 110], [245, 135, 60], [252, 245, 180]];

const $ = (selector, within = document) => within.querySelector(selector);
const clone = (id) => $(`#${id}`).content.firstElementChild.cloneNode(true);
const panels = new Map();
let connection = new AbortController();
let playing = new Audio();

async function request(path, options = {}) {
  const headers = { Authorization: `Bearer ${localStorage.token ?? ""}`, "Content-Type": "application/json" };
  const response = await fetch(path, { headers, ...options });
  $("#login").hidden = response.status !== 401;
  if (!response.ok) throw new Error(response.statusText);
  return response;
}

function offer(select, value) {
  if (![...select.options].some((option) => option.value === value)) select.add(new Option(value, value));
}

function colour(share) {
  const at = Math.min(Math.max(share, 0), 0.999) * (COLOURS.length - 1);
  const [low, high] = COLOURS.slice(Math.floor(at));
  return [...low.map((value, index) => value + (high[index] - value) * (at % 1)), 255];
}

// One source: its spectrogram, and under it each class's score against its threshold.
class Panel {
  constructor(name) {
    this.name = name;
    this.element = clone("source");
    this.rows = new Map();
    this.scores = [];
    $("h2", this.element).textContent = name;
    $("#sources").append(this.element);
    offer($("#by-source"), name);
    new IntersectionObserver((seen) => {
      this.visible = seen.at(-1).isIntersecting;
      connection.abort(); // and it opens again, asking for the frames of what is on the screen now
    }).observe(this.element);
  }

  status(status) {
    this.latest = status;
    const labels = Object.keys(status.thresholds);
    if (JSON.stringify(labels) !== JSON.stringify([...this.rows.keys()])) {
      this.rows = new Map(labels.map((label) => [label, clone("class")]));
      for (const [label, row] of this.rows) {
        $(".name", row).textContent = $(".name", row).title = label;
        offer($("#by-label"), label);
      }
      $(".classes", this.element).replaceChildren(...this.rows.values());
    }
    Object.assign($(".health", this.element), { textContent: status.health, className: `pill health ${status.health}` });
    $("meter", this.element).value = status.level_dbfs ?? -80;
    $(".level", this.element).textContent = status.level_dbfs === null ? "" : `${Math.round(status.level_dbfs)} dBFS`;
    this.changed = true;
  }

  features({ frames, hop_s }) {
    const canvas = $(".spectrogram", this.element);
    const [width, height] = [Math.min(Math.round(WINDOW_S / hop_s), 16000), frames[0].length];
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const image = new ImageData(frames.length, height);
    frames.forEach((frame, x) =>
      frame.forEach((value, band) => image.data.set(colour((value + 1.2) / 4), 4 * ((height - 1 - band) * frames.length + x))),
    );
    const context = canvas.getContext("2d");
    context.drawImage(canvas, -frames.length, 0);
    context.putImageData(image, width - frames.length, 0);
  }

  addScores({ frames, hop_s, labels }) {
    Object.assign(this, { labels, columns: Math.round(WINDOW_S / hop_s), changed: true });
    this.scores = this.scores.concat(frames).slice(-this.columns);
  }

  draw() {
    if (!this.changed) return;
    this.changed = false;
    let closest = { share: NEAR };
    for (const [label, row] of this.rows) {
      const column = this.labels?.indexOf(label);
      const scores = this.scores.map((frame) => frame[column] ?? 0);
      const [peak, threshold] = [Math.max(0, ...scores), this.latest.thresholds[label]];
      const fired = this.latest.active.includes(label) || performance.now() - row.announced < 1000 * WINDOW_S;
      row.className = `row class ${fired ? "on" : peak >= NEAR * threshold ? "near" : ""}`;
      $(".peak", row).textContent = `${peak.toFixed(2)} / ${threshold.toFixed(2)}`;
      if (!fired && peak / threshold > closest.share) closest = { share: peak / threshold, label, peak, threshold };
      plot($("canvas", row), scores, this.columns ?? 1, threshold, getComputedStyle(row).color);
    }
    const [kind, text] = explain(this.latest, closest);
    Object.assign($(".why", this.element), { textContent: text, className: `why ${kind}` });
  }
}

function plot(canvas, scores, columns, threshold, style) {
  const [width, height] = [(canvas.width = 2 * canvas.clientWidth), canvas.height];
  const context = canvas.getContext("2d");
  const x = (index) => (width * (columns - scores.length + index)) / columns;
  context.fillStyle = style;
  context.moveTo(x(0), height);
  scores.forEach((score, index) => context.lineTo(x(index + 1), height * (1 - score)));
  context.lineTo(width, height);
  context.fill();
  context.fillStyle = "#ffffff55";
  for (let dash = 0; dash < width; dash += 12) context.fillRect(dash, height * (1 - threshold), 6, 2);
}

// "Why did it not fire?"
function explain(status, { label, peak, threshold }) {
  if (status.health === "waiting") return ["bad", `No audio: ${status.detail}.`];
  if (status.health === "ended") return ["bad", "This source has ended."];
  if (status.health === "silent") return ["bad", "The source sends only digital silence. Is it muted?"];
  const hearing = status.active.length ? `Hearing ${status.active.join(", ")}. ` : "";
  if (!label) return hearing ? ["on", hearing] : ["quiet", "Listening. No near miss in the last 15 s."];
  const miss = peak < threshold ? `under its threshold of ${threshold.toFixed(2)}` : "but too briefly to count";
  return [hearing ? "on" : "near", `${hearing}${label} reached ${peak.toFixed(2)}, ${miss}.`];
}

function eventRow(event, playable, verdict) {
  const row = clone("event");
  const when = new Date(event.time);
  const today = when.toDateString() === new Date().toDateString();
  const length = event.offset === null ? "still going" : `${(event.offset - event.onset).toFixed(1)} s`;
  row.classList.toggle("open", event.offset === null);
  $(".label", row).textContent = event.label;
  $("time", row).textContent = today ? when.toLocaleTimeString() : when.toLocaleString();
  $(".about", row).textContent = `${event.source} · ${length} · score ${event.score.toFixed(2)}`;
  if (!playable) return row;

  const mark = (label) =>
    request("mark", { method: "POST", body: JSON.stringify({ id: event.id, label }) }).then(showHistory, (error) =>
      alert(`Not saved: ${error.message}`),
    );
  const relabel = $(".relabel", row);
  const other = verdict && verdict !== event.label;
  for (const { value } of [...$("#by-label").options, ...(other ? [{ value: verdict }] : [])]) offer(relabel, value);
  const another = new Option("a new class…");
  relabel.add(another);
  relabel.value = other ? verdict : "";
  relabel.onchange = () => {
    const label = another.selected ? prompt("Its name") : relabel.value;
    relabel.blur();
    if (label) mark(label);
  };
  $(".right", row).onclick = () => mark(event.label);
  $(".wrong", row).onclick = () => mark("");
  $(".play", row).onclick = async () => {
    playing.pause();
    URL.revokeObjectURL(playing.src);
    playing.src = URL.createObjectURL(await (await request(`clips/${event.id}`)).blob());
    await playing.play();
  };
  if (verdict !== undefined) (other ? relabel : $(verdict ? ".right" : ".wrong", row)).classList.add("chosen");
  $(".verdict", row).hidden = false;
  return row;
}

let shown = "";
let historyDue = 0;

async function showHistory() {
  const filters = new URLSearchParams({ source: $("#by-source").value, label: $("#by-label").value });
  const text = await (await request(`events?${filters}`)).text();
  if (text === shown || document.activeElement.matches(".relabel")) return; // never under the user's hand
  const { events, clips, marks } = JSON.parse((shown = text));
  $("#events").replaceChildren(...events.map((event) => eventRow(event, clips.includes(event.id), marks[event.id])));
  $("#nothing").hidden = events.length > 0;
}

function take(message) {
  if (message.type === "status") {
    if (!panels.has(message.source)) panels.set(message.source, new Panel(message.source));
    $("#node").textContent = message.node;
    panels.get(message.source).status(message);
  } else if (message.type === "scores") panels.get(message.source).addScores(message);
  else if (message.type === "features") panels.get(message.source).features(message);
  else {
    const row = panels.get(message.source)?.rows.get(message.label);
    if (row) row.announced = performance.now();
    historyDue = 6; // its clip is written a little later
  }
}

async function follow() {
  const visible = [...panels.values()].filter((panel) => panel.visible && !document.hidden);
  const query = new URLSearchParams(visible.map((panel) => ["source", panel.name]));
  const response = await request(`stream?${query}`, { signal: connection.signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  Object.assign($("#link"), { textContent: "live", className: "pill ok" });
  historyDue = 1;
  for (let rest = ""; ; ) {
    const silence = setTimeout(() => reader.cancel(), 5000); // a daemon sends a status each second
    const { value, done } = await reader.read().finally(() => clearTimeout(silence));
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines) take(JSON.parse(line));
  }
}

document.body.append(playing);
$("#by-source").onchange = $("#by-label").onchange = showHistory;
$("#login").onsubmit = (event) => {
  event.preventDefault();
  localStorage.token = $("#token").value;
};
document.onvisibilitychange = () => connection.abort();
setInterval(() => panels.forEach((panel) => panel.draw()), 100);
setInterval(() => historyDue > 0 && historyDue-- && showHistory().catch(() => {}), 500);

for (;;) {
  connection = new AbortController();
  await follow().catch(() => {});
  if (!connection.signal.aborted) {
    Object.assign($("#link"), { textContent: "not connected", className: "pill down" });
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}
