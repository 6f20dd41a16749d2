// Times are in milliseconds.
const STATUS_GAP = 500; // the least between two requests, however many events come
const STATUS_IDLE = 2000; // notes and memory change without an event
const STATUS_TIMEOUT = 5000;
const STREAM_RETRY = 2000;
const FRAME = 200;
const MAX_EVENTS = 200;
const MAX_IDS = 20000;
const ROWS = 6; // of a pool's table, until more are asked for
const MORE_ROWS = 100;
const MAX_CELLS = 2000;
const MAX_LINKS = 6;
const RECENT = 60000; // a slot that exited this recently counts as a problem

// Each state has a shape, so that colour is never the only sign.
const GLYPHS = { ready: "●", starting: "◔", stopping: "▼", waiting: "○", backoff: "↻", failed: "✕", done: "✓" };
const TONES = {
  bad: ["crashed", "gave_up", "abandoned", "rollout_failed", "rollback_failed", "lost"],
  warn: ["dying", "killed", "exited", "warning", "regrouping", "rolling_back", "rolled_back"],
  good: ["ready", "settled", "done", "rollout_done"],
  busy: [
    "rollout_started", "scaled", "added", "removing", "removed", "paused", "resumed", "signaled", "recycling", "revived",
    "regrouped", "shutting_down", "shut_down",
  ],
};

// Only the browser knows the prefix, which a proxy may have rewritten.
const base = location.origin + location.pathname.replace(/\/*$/, "/");
const $ = (id) => document.getElementById(id);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

let status = null;
let statusAt = 0; // by performance.now()
let offline = ""; // why the last request failed
const rowLimits = new Map(); // by pool
let picked = null; // {pool, slot}

// Drawing. A view is a tree of plain objects whose strings become text nodes,
// never markup. Patching in place keeps the reader's focus and selection.

function h(tag, props, ...children) {
  return { tag, props, children: children.flat(2).filter((child) => child || child === 0) };
}

function patch(parent, views) {
  let node = parent.firstChild;
  for (const view of views) {
    if (!node || node.localName !== view.tag) {
      const fresh = view.tag ? document.createElement(view.tag) : document.createTextNode("");
      if (node) node.replaceWith(fresh);
      else parent.append(fresh);
      node = fresh;
    }
    if (view.tag) update(node, view);
    else if (node.data !== String(view)) node.data = view;
    node = node.nextSibling;
  }
  while (node) {
    const next = node.nextSibling;
    node.remove();
    node = next;
  }
}

function update(element, { props, children }) {
  const old = element.props ?? {};
  for (const name in { ...old, ...props }) {
    if (old[name] === props[name]) continue;
    if (name === "onclick") element.onclick = props.onclick ?? null;
    else if (props[name] === undefined) element.removeAttribute(name);
    else element.setAttribute(name, props[name]);
  }
  element.props = props;
  patch(element, children);
}

const fill = (id, props, ...children) => update($(id), h("", props, ...children));
const classes = (...names) => names.filter(Boolean).join(" ");
const plural = (n, noun) => `${n} ${noun}${n === 1 ? "" : "s"}`;
const list = (...parts) => parts.filter(Boolean).join(" · ");

function duration(ms) {
  const s = Math.max(0, Math.floor(ms / 1000));
  if (s < 60) return `${s}s`;
  if (s < 3600) return `${Math.floor(s / 60)}m ${s % 60}s`;
  if (s < 86400) return `${Math.floor(s / 3600)}h ${Math.floor(s / 60) % 60}m`;
  return `${Math.floor(s / 86400)}d ${Math.floor(s / 3600) % 24}h`;
}

// The browser's wall clock is never read. The host's time is that of the
// snapshot plus what has passed since, and stands still while offline.
const elapsed = () => (offline ? 0 : performance.now() - statusAt);
const since = (time) => status.now + elapsed() - Date.parse(time);

function countdown(time) {
  const left = -since(time);
  return left > 0 ? `retry in ${duration(Math.ceil(left / 1000) * 1000)}` : "retry due";
}

const release = (of) => list(of.version, `gen ${of.generation}`);
const cause = (exit) => exit.error || (exit.signal ? `signal ${exit.signal}` : `exit code ${exit.exit_code ?? 0}`);

// Pools.

// urgency orders a pool's slots. Up to PROBLEM, they need someone's attention.
const PROBLEM = 2;
function urgency(slot) {
  if (slot.state === "failed") return 0;
  if (slot.state === "backoff" || slot.next_retry) return 1;
  if (slot.state === "done") return 5;
  if (slot.last_exit && (slot.state !== "ready" || status.now - Date.parse(slot.last_exit.time) < RECENT)) return 2;
  return slot.state !== "ready" || slot.other ? 3 : 4;
}

function poolTone(pool) {
  if (pool.slots.some((slot) => slot.state === "failed")) return "bad";
  if (pool.rollout?.rolling_back || pool.slots.some((slot) => slot.urgency <= PROBLEM)) return "warn";
  return "";
}

const needsAttention = (pool) => Boolean(pool.tone) || (!pool.ready && !status.stopping);
const isPicked = (pool, slot) => picked?.pool === pool.name && picked.slot === slot.slot;

function cellView(pool, slot) {
  const label = `slot ${slot.slot}: ${slot.state}`;
  return h("button", {
    class: classes("cell", slot.state, slot.other && "double", isPicked(pool, slot) && "picked",
      pool.rollout && slot.generation !== pool.generation && "behind",
      slot.urgency <= PROBLEM && slot.state !== "backoff" && slot.state !== "failed" && "troubled"),
    title: label,
    "aria-label": label,
    tabindex: -1, // the keyboard reaches every slot through the table
    onclick() {
      picked = isPicked(pool, slot) ? null : { pool: pool.name, slot: slot.slot };
      draw();
    },
  }, GLYPHS[slot.state]);
}

const detailView = (text) => text && h("span", { class: "detail", title: text }, text);

function childCells(child) {
  return [
    h("td", { class: `state ${child.state}` }, `${GLYPHS[child.state]} ${child.state}`),
    h("td", { class: "release", title: release(child) }, release(child)),
    h("td", { class: "pid", "data-label": "pid" }, child.pid),
    h("td", { class: "uptime", "data-label": "up" }, child.child && duration((child.uptime ?? 0) / 1e6 + elapsed())),
  ];
}

function slotRows(pool, slot) {
  const { other, last_exit: exit } = slot;
  const notes = (child) => list(child.note, child.memory && `${(child.memory / 2 ** 20).toFixed(1)} MiB`);
  return [
    h("tr", { class: classes("slot", isPicked(pool, slot) && "picked") },
      h("td", { "data-label": "slot" }, slot.slot),
      childCells(slot),
      h("td", { class: classes("restarts", !slot.restarts && "none"), "data-label": "restarts" }, slot.restarts),
      h("td", { class: "details" },
        slot.next_retry && h("span", { class: "retry" }, countdown(slot.next_retry)),
        detailView(exit && `${duration(since(exit.time))} ago: ${cause(exit)}`),
        detailView(notes(slot)))),
    other && h("tr", { class: "other" },
      h("td", {}, "↳"),
      childCells(other),
      h("td", {}),
      h("td", { class: "details" }, detailView(list(other.state === "stopping" ? "on its way out" : "replacement", notes(other))))),
  ];
}

function tableView(pool) {
  const limit = rowLimits.get(pool.name) ?? ROWS;
  const slots = $("only-problems").checked ? pool.slots.filter((slot) => slot.urgency <= PROBLEM + 1) : pool.slots;
  const shown = slots.length <= ROWS ? [...slots] : slots.toSorted((a, b) => a.urgency - b.urgency).slice(0, limit);
  const pick = pool.slots.find((slot) => isPicked(pool, slot));
  if (pick && !shown.includes(pick)) shown.unshift(pick);
  const hidden = slots.length - limit;
  const onclick = () => {
    rowLimits.set(pool.name, hidden > 0 ? limit + MORE_ROWS : ROWS);
    draw();
  };
  const columns = ["Slot", "State", "Version", "PID", "Uptime", "Restarts", "Retry, last exit, note"];
  return [
    shown.length > 0 && h("table", {},
      h("thead", {}, h("tr", {}, columns.map((name) => h("th", {}, name)))),
      h("tbody", {}, shown.map((slot) => slotRows(pool, slot)))),
    slots.length > ROWS && h("button", { class: "more", onclick },
      hidden > MORE_ROWS ? `Show ${MORE_ROWS} more of ${hidden}` : hidden > 0 ? `Show ${hidden} more` : "Show fewer"),
  ];
}

function rolloutView({ moved, total, rolling_back: back, error, waiting }) {
  return h("div", { class: back ? "warn" : "busy" },
    h("label", { class: "rollout" },
      `${back ? "Rolling back" : "Rolling out"}: ${moved} of ${total}`,
      h("progress", { max: total || 1, value: moved })),
    waiting && h("p", { class: "reason", title: waiting }, `Waiting: ${waiting}`),
    error && h("p", { class: "reason", title: error }, error));
}

function poolView(pool) {
  const count = (state) => pool.slots.filter((slot) => slot.state === state).length;
  const finished = count("done") > 0 && count("ready") === 0 ? "done" : "ready";
  return h("section", { id: `pool-${pool.index}`, class: pool.tone },
    h("div", { class: "title" },
      h("h2", {}, pool.name),
      h("span", { class: "facts" }, list(release(pool), pool.restarts && plural(pool.restarts, "restart"))),
      pool.paused && h("span", { class: "badge warn" }, "paused"),
      pool.removing && h("span", { class: "badge busy" }, "removing"),
      h("span", { class: "count" }, `${count(finished)} of ${pool.size} ${finished}`)),
    pool.reason && h("p", { class: "reason", title: pool.reason }, pool.reason),
    pool.rollout && rolloutView(pool.rollout),
    pool.slots.length > ROWS && pool.slots.length <= MAX_CELLS &&
      h("div", { class: classes("cells", pool.slots.length > 100 && "many") }, pool.slots.map((slot) => cellView(pool, slot))),
    tableView(pool));
}

function attentionView(pools) {
  const link = (pool) => h("button", {
    class: classes("badge", pool.tone),
    onclick: () => $(`pool-${pool.index}`).scrollIntoView(),
  }, pool.name);
  const worstFirst = ["bad", "warn", ""].flatMap((tone) => pools.filter((pool) => pool.tone === tone));
  return pools.length > 0 && [
    h("span", {}, "Needs attention:"),
    worstFirst.slice(0, MAX_LINKS).map(link),
    pools.length > MAX_LINKS && h("span", {}, `and ${pools.length - MAX_LINKS} more`),
  ];
}

function drawFleet() {
  const totals = Object.fromEntries(Object.keys(GLYPHS).map((state) => [state, 0]));
  for (const pool of status.pools) for (const slot of pool.slots) totals[slot.state]++;
  const troubled = status.pools.filter(needsAttention);
  const pools = $("only-problems").checked ? troubled : status.pools;
  fill("node", {}, status.node);
  fill("totals", {}, Object.entries(totals).map(([state, n]) =>
    h("div", { class: classes(state, !n && "none") }, h("b", {}, n), `${GLYPHS[state]} ${state}`)));
  fill("attention", {}, attentionView(troubled));
  fill("pools", {}, pools.length ? pools.map(poolView) : h("p", { class: "empty" }, status.pools.length ? "No problems." : "No pools."));
}

function health() {
  if (offline) return ["bad", "Disconnected"];
  if (!status) return ["", "Connecting"];
  if (status.stopping) return ["busy", ended ? "Shut down" : "Shutting down"];
  if (status.ready) return ["good", "All pools ready"];
  return ["warn", `${plural(status.pools.filter((pool) => !pool.ready).length, "pool")} not ready`];
}

// Events.

let source = null;
let live = false;
let ended = false;
let readError = "";
let ids = [new Set(), new Set()]; // when the first is full, the second is dropped
const nodes = new Set();
// Problems have a list of their own, so that a burst of routine events spares them.
const events = { all: [], problems: [] };

function isRepeat(id) {
  if (ids.some((set) => set.has(id))) return true;
  if (ids[0].add(id).size >= MAX_IDS) ids = [new Set(), ids[0]];
  return false;
}

function record(event, problem) {
  for (const kept of problem ? [events.all, events.problems] : [events.all]) {
    if (kept.unshift(event) > MAX_EVENTS) kept.pop();
  }
}

// Each connection starts with the journal's last events and not from a
// sequence, which means nothing once a host has restarted with a new journal.
function openStream() {
  const stream = (source = new EventSource(`${base}events?last=${MAX_EVENTS}`));
  let first = true;
  stream.onopen = () => {
    [live, ended, readError] = [true, false, ""];
    changed();
  };
  stream.onmessage = ({ data }) => {
    const event = JSON.parse(data);
    if (!isRepeat(event.id)) {
      if (first && events.all.length) record({ gap: true }, true);
      event.tone = Object.keys(TONES).find((tone) => TONES[tone].includes(event.kind));
      if (nodes.size < 2) nodes.add(event.node);
      record(event, event.tone === "bad" || event.tone === "warn");
    }
    [first, readError] = [false, ""];
    changed();
  };
  stream.addEventListener("warning", ({ data }) => {
    readError = JSON.parse(data).error;
    changed();
  });
  stream.addEventListener("end", () => (ended = true));
  stream.onerror = () => {
    closeStream();
    changed();
  };
}

let reopenAt = 0;
function closeStream() {
  source?.close();
  [source, live, reopenAt] = [null, false, performance.now() + STREAM_RETRY];
}

const timeOfDay = new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" });

function countOf({ kind, count = 0 }) {
  if (kind === "added" || kind === "scaled") return plural(count, "slot");
  if (kind === "starting") return count && `restart ${count}`;
  return count && plural(count, kind === "lost" ? "event" : "failure");
}

function eventView(event) {
  if (event.gap) return h("li", { class: "gap" }, "Reconnected; events may be missing here");
  const shared = nodes.size > 1 || (status && event.node !== status.node);
  const detail = list(
    event.reason,
    (event.error || event.signal || event.exit_code) && cause(event),
    event.delay && `retry after ${+(event.delay / 1e9).toFixed(2)}s`,
    countOf(event));
  return h("li", { class: event.tone },
    h("time", { datetime: event.time, title: event.time }, timeOfDay.format(new Date(event.time))),
    h("span", {},
      h("b", {}, event.kind.replaceAll("_", " ")), " ",
      list(event.pool && event.pool + (event.slot >= 0 ? `/${event.slot}` : ""), event.version, event.pid && `pid ${event.pid}`),
      shared && h("span", { class: "node" }, ` on ${event.node}`)),
    detailView(detail));
}

function drawEvents() {
  const journal = status?.journal ?? {};
  fill("stream", { class: live ? "good" : ended ? "" : "warn" }, live ? "● live" : ended ? "ended" : "○ reconnecting");
  fill("journal", {}, list(
    readError && `Cannot read the journal: ${readError}`,
    journal.error && `Cannot write the journal, ${plural(journal.queued, "event")} waiting: ${journal.error}`,
    journal.lost && `${plural(journal.lost, "event")} lost`));
  patch($("events"), events[$("only-problems").checked ? "problems" : "all"].map(eventView));
}

// The two loops. Events only set flags, so a storm of them costs no more
// requests and frames than a trickle.

let stale = false; // an event came after the last request began
let dirty = true;
function changed() {
  stale = dirty = true;
}

function draw() {
  dirty = false;
  const [tone, text] = health();
  document.title = list(text, status?.node, "swarm");
  document.body.classList.toggle("offline", Boolean(offline));
  fill("health", { class: classes("badge", tone) }, text);
  fill("offline", {}, offline && `Disconnected: ${offline}. Retrying.` +
    (status ? ` This is the state at ${timeOfDay.format(status.now)}.` : ""));
  if (status) drawFleet();
  drawEvents();
}

async function refresh() {
  stale = false;
  try {
    const response = await fetch(`${base}status`, { signal: AbortSignal.timeout(STATUS_TIMEOUT) });
    if (!response.ok) throw new Error(`HTTP status ${response.status}`);
    status = await response.json();
    [status.now, statusAt, offline] = [Date.parse(status.time), performance.now(), ""];
    status.pools.forEach((pool, index) => {
      for (const slot of pool.slots) slot.urgency = urgency(slot);
      [pool.index, pool.tone] = [index, poolTone(pool)];
    });
    if (!source && !document.hidden && performance.now() >= reopenAt) openStream();
  } catch (error) {
    offline = error instanceof TypeError || error instanceof DOMException ? "the host does not answer" : error.message;
    closeStream(); // it may be dead without knowing
  }
  dirty = true;
}

async function poll() {
  for (;;) {
    if (!document.hidden) await refresh();
    let waited = 0;
    do await sleep(STATUS_GAP);
    while (!stale && (waited += STATUS_GAP) < STATUS_IDLE);
  }
}

async function paint() {
  for (let drawnAt = 0; ; ) {
    const began = performance.now();
    if (!document.hidden && (dirty || began - drawnAt > 2 * FRAME)) {
      draw();
      drawnAt = began;
    }
    await sleep(Math.max(FRAME, 4 * (performance.now() - began))); // a large fleet is drawn less often
  }
}

$("only-problems").onchange = draw;
// A browser has six connections to a server, so tabs in the background hold none.
document.addEventListener("visibilitychange", () => {
  if (document.hidden) closeStream();
  [reopenAt, stale] = [0, true];
});
poll();
paint();
