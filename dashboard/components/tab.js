// Keeps the visitor's state and photos in their tab, and tells the server what they do until it has
// heard. session/tab.py is the other end.

import * as files from "./files.js";
import { isConnected, onConnection, pause } from "./streamlit.js";

const REPEAT_MS = 5000;
const RETRY_MS = 1000;
const AT_ONCE = 3;
const OFFLINE = "Not connected. Your work is kept on this device, and the page will go on by itself.";

const kept = JSON.parse(sessionStorage.getItem("fvlc")) ?? { state: null, sent: 0, outbox: [], drops: [], ids: [] };
// After a reload, the tab knows better than the address. After a new address, it does not.
let resumes = kept.search === new URL(performance.getEntriesByType("navigation")[0].name).search;
let server, send, progress;
let uploads = new AbortController();
let queue = Promise.resolve();

const banner = Object.assign(document.body.appendChild(document.createElement("p")), { className: "connection", role: "status" });
const showStatus = () => (banner.textContent = isConnected() ? progress ?? "" : OFFLINE);
const save = () => sessionStorage.setItem("fvlc", JSON.stringify({ ...kept, search: location.search }));
const newId = () => Array.from(crypto.getRandomValues(new Uint32Array(4)), n => n.toString(16).padStart(8, "0")).join("");
const inTurn = work => (queue = queue.then(work).catch(reportError));

export function connect(data, report) {
  [server, send] = [data, report];
  if (!data.state) return flush();
  resumes = true;
  kept.state = data.state;
  kept.outbox = kept.outbox.filter(message => message.number > (data.state.heard ?? 0));
  const wanted = JSON.stringify([kept.state, kept.outbox, kept.drops]);
  kept.ids.filter(id => !wanted.includes(id)).forEach(files.forget);
  kept.ids = kept.ids.filter(id => wanted.includes(id));
  save();
}

function flush() {
  if (!server || !isConnected()) return;
  // Streamlit passes on only a value that has changed.
  send({ session: server.session, outbox: kept.outbox, kept: server.state ? null : kept.state, resumes, nonce: newId() });
}

export function tell(kind, details) {
  // Each report of the sliders holds all that the last one did.
  const isOutdated = message => kind === "moved" && message.kind === kind && message.field === details.field;
  kept.outbox = [...kept.outbox.filter(message => !isOutdated(message)), { kind, ...details, number: ++kept.sent }];
  save();
  flush();
}

// True once the server has it, however long that takes. False if it is gone, or is refused.
async function upload({ id, name }, crop, whole) {
  const query = new URLSearchParams({ name, crop, ...(whole && { whole }) });
  const body = await files.read(id);
  if (!body || !(await body.slice(0, 1).arrayBuffer().catch(() => null))) return false;
  for (;; await pause(RETRY_MS)) {
    if (!server?.state || !isConnected()) continue;
    const options = { method: "PUT", body, signal: uploads.signal };
    const answer = await fetch(`/photos/${server.session}/${id}?${query}`, options).catch(() => null);
    if (answer && answer.status !== 404 && answer.status < 500) return answer.ok;
  }
}

// Gives the ids of those that could not be sent.
async function uploadAll(listed, crop, firstWhole) {
  const [waiting, unsent] = [[...listed], []];
  let done = 0;
  const count = () => {
    progress = listed.length > 1 ? `Sending photos: ${done} of ${listed.length}` : "Sending your photo";
    showStatus();
  };
  await Promise.all(Array.from({ length: AT_ONCE }, async () => {
    for (let file; (file = waiting.shift()); done++) {
      count();
      if (!(await upload(file, crop, firstWhole && file === listed[0]))) unsent.push(file.id);
    }
  }));
  progress = null;
  showStatus();
  return unsent;
}

async function deliver(drop) {
  const { purpose, crop, count, listed } = drop;
  const unsent = await uploadAll(listed.filter(file => kept.ids.includes(file.id)), crop, purpose === "album");
  kept.drops = kept.drops.filter(other => other !== drop);
  tell("dropped", { purpose, count, unsent, files: listed });
}

// What is too much or too large is only named, and the server says why.
export function take(picked, { purpose, crop, room, maxBytes }) {
  const listed = picked.slice(0, room).map(({ name, size }) => ({ id: newId(), name: name.toWellFormed(), size }));
  const drop = { purpose, crop, listed, count: picked.length };
  const sent = picked.length > room ? [] : listed.filter(file => file.size <= maxBytes);
  kept.drops.push(drop);
  kept.ids.push(...sent.map(file => file.id));
  const stored = Promise.all(sent.map(file => files.keep(file.id, picked[listed.indexOf(file)])));
  save();
  inTurn(() => stored.then(() => deliver(drop)));
}

const asked = new Set();

export function sendAgain(wanted) {
  const request = JSON.stringify(wanted);
  if (asked.has(request)) return;
  asked.add(request);
  uploadAll(wanted.files, wanted.crop, wanted.whole).then(ids => {
    asked.delete(request);
    tell("lost", { ids });
  });
}

onConnection(() => {
  uploads.abort(); // One that was under way may never hear that its connection has gone.
  uploads = new AbortController();
  showStatus();
  flush();
});
setInterval(() => (kept.outbox.length || server?.state === null) && flush(), REPEAT_MS);
addEventListener("pagehide", save);
document.addEventListener("visibilitychange", save);
document.cookie = "studio-tab=1; path=/; samesite=lax";
files.forgetOld(kept.ids);
kept.drops.forEach(drop => inTurn(() => deliver(drop)));
