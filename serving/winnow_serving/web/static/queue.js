// Takes verdicts by key or button. The next entry is ready at once; storing goes on behind it.
import { fetched } from "./viewer.js";

const queue = document.getElementById("queue");
const entries = [...queue.querySelectorAll("article")];
const verdicts = { y: "correct", n: "incorrect", u: "" };
const unsent = new Map(); // by entry; the empty verdict withdraws
const decided = []; // in the order of the verdicts, for withdrawing the last
let sending = false;

function say(entry, text, failed = false) {
  const status = entry.querySelector("[role=status]");
  status.textContent = text;
  status.className = failed ? "failure" : "";
}

async function store(batch) {
  const decisions = batch.map(([{ dataset }, verdict]) => ({
    problem_id: JSON.parse(dataset.problem),
    index: Number(dataset.index),
    seen: dataset.seen,
    verdict: verdict || null,
  }));
  const headers = { "Content-Type": "application/json", "X-Winnow-Token": queue.dataset.token };
  try {
    const body = JSON.stringify(decisions);
    await fetched(queue.dataset.post, { method: "POST", headers, body });
  } catch (error) {
    // One entry that is out of date must not cost the others their verdicts.
    if (batch.length > 1) for (const one of batch) await store([one]);
    else say(batch[0][0], `Not stored: ${error.message}`, true);
    return;
  }
  for (const [entry, verdict] of batch) {
    entry.dataset.verdict = verdict;
    if (!unsent.has(entry)) say(entry, verdict ? `Your verdict: ${verdict}` : "Withdrawn");
  }
}

// The counts at the top are the server's.
async function recount() {
  const page = await fetched(location.href).catch(() => null);
  const fresh = page?.querySelectorAll(".tools .pill small") ?? [];
  const shown = document.querySelectorAll(".tools .pill small");
  fresh.forEach((count, at) => (shown[at].textContent = count.textContent));
}

async function decide(entry, verdict) {
  unsent.set(entry, verdict);
  say(entry, "Storing…");
  if (decided.includes(entry)) decided.splice(decided.indexOf(entry), 1);
  if (verdict) decided.push(entry);
  move(entry, verdict ? 1 : 0);
  if (sending) return;
  sending = true;
  while (unsent.size) {
    const batch = [...unsent];
    unsent.clear();
    await store(batch);
  }
  sending = false;
  recount();
}

function move(from, step) {
  const beyond = step > 0 && document.querySelector("[rel=next]");
  const to = entries[entries.indexOf(from) + step] || beyond || from;
  to.focus({ preventScroll: true });
  to.scrollIntoView({ block: "nearest" });
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || !entries.length) return;
  let entry = document.activeElement.closest("article");
  const step = { j: 1, k: -1 }[event.key];
  if (step && entry) move(entry, step);
  else if (step) move(decided.at(-1) ?? entries[0], 0);
  // A key that is held down must not rule on answers that nobody has read.
  if (!(event.key in verdicts) || event.repeat) return;
  if (event.key === "u" && !entry?.dataset.verdict && !decided.includes(entry)) entry = decided.at(-1);
  entry?.querySelector(`button[value="${verdicts[event.key]}"]`).click();
});
queue.addEventListener("click", ({ target }) => {
  const button = target.closest("button:enabled");
  if (button) decide(button.closest("article"), button.value);
});
addEventListener("beforeunload", (event) => sending && event.preventDefault());
entries[0]?.focus({ preventScroll: true });
