// Calls the public routes. If the server has a key, the browser asked for it, and sends it.
const form = document.forms[0];
const { problem, solution, reference, samples, tokens, solve, criticise, cancel } = form.elements;
const byId = (id) => document.getElementById(id);
const [state, fault, earlier, results] = ["state", "fault", "earlier", "results"].map(byId);
const STOPPED = "The server does not answer. Has `winnow serve` stopped?";
const loaded = {};
let running; // the AbortController of the work in hand

async function call(path, body, signal) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, signal };
  const address = new URL(path, location.origin + location.pathname);
  const reply = await fetch(address, body && { ...post, body: JSON.stringify(body) }).catch(stopped);
  if (reply.ok) return reply;
  const refusal = await reply.json().catch(() => null);
  const message = refusal?.error?.message ?? `the server answered ${reply.status}`;
  throw Object.assign(new Error(message), { status: reply.status });
}

function stopped() {
  throw new Error(STOPPED);
}

const json = async (...request) => (await call(...request)).json();
// The server escapes all text in this markup.
const markup = async (...request) => (await call(...request)).text();

async function* events(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let unread = ""; ; ) {
    const { value, done } = await reader.read().catch(stopped);
    if (done) throw new Error("The server broke off its reply.");
    const parts = (unread + value).split("\n\n");
    unread = parts.pop();
    for (const data of parts.map((part) => part.slice("data: ".length))) {
      if (data === "[DONE]") return;
      yield JSON.parse(data);
    }
  }
}

// A check that fails is shown on the solutions, which are kept.
async function checks(given, found, signal) {
  if (!given.reference) return [];
  const responses = found.map((one) => one.content ?? "");
  const cut_off = found.map((one) => (one.finish_reason ?? "stop") !== "stop");
  try {
    return (await json("v1/verify", { ...given, responses, cut_off }, signal)).data;
  } catch (error) {
    return found.map(() => ({ error: { message: `Not checked: ${error.message}` } }));
  }
}

async function show(given, found, checked, pasted) {
  const solutions = found.map((one, place) => ({
    ...one,
    ...checked[place],
    errors: [one.error, checked[place]?.error].filter(Boolean).map((error) => error.message),
  }));
  const work = running;
  try {
    const made = await markup("playground", { problem: given.problem, pasted, solutions });
    if (running === work) results.innerHTML = made;
  } catch (error) {
    if (running === work) results.replaceChildren(...solutions.map(plainCard));
    throw error;
  } finally {
    if (running === work) [earlier.hidden, results.ariaBusy] = [true, false];
  }
}

// For when the server is no longer there to typeset a solution.
function plainCard({ content, score, finish_reason = "stop" }) {
  const facts = [finish_reason !== "stop" && "cut off", score != null && `score ${score.toFixed(2)}`];
  const textContent = `${facts.filter(Boolean).join(" · ")}\n\n${content ?? ""}`.trim();
  return Object.assign(document.createElement("article"), { className: "card text", textContent });
}

async function draw(given, signal) {
  if (!loaded.sampler) throw new Error("Start the server with --model to have solutions drawn.");
  state.textContent = "Drawing solutions…";
  const request = {
    model: "winnow-best-of-n",
    messages: [{ role: "user", content: given.problem }],
    n: samples.valueAsNumber,
    best_of: samples.valueAsNumber,
    max_tokens: tokens.valueAsNumber || undefined,
    reference: given.reference,
  };
  const { choices } = await json("v1/chat/completions", request, signal);
  const found = choices.map((choice) => ({ ...choice, ...choice.message }));
  const checked = await checks(given, found, signal);
  if (running?.signal === signal) await show(given, found, checked, false);
}

async function grade(given, signal) {
  const content = solution.value;
  if (!content.trim()) throw new Error("Paste the solution to criticise.");
  if (!loaded.scorer && !given.reference) throw new Error("With no critic, give a reference answer.");
  state.textContent = "Grading…";
  const request = { ...given, responses: [content], critique: loaded.writer, stream: true };
  const [checked, reply] = await Promise.all([
    checks(given, [{ content }], signal),
    loaded.scorer && call("v1/score", request, signal),
  ]);
  const news = reply && events(reply);
  const scored = news && (await news.next()).value.data[0];
  signal.throwIfAborted();
  await show(given, [{ ...scored, content }], checked, true);
  signal.throwIfAborted();
  byId("grade")?.scrollIntoView({ block: "nearest" });
  if (loaded.writer) await follow(news, signal);
}

// The critique is plain text while it grows, and is typeset once it stops.
async function follow(news, signal) {
  const [box, note, text] = ["critique", "critique-state", "critique-text"].map(byId);
  state.textContent = "Writing the critique…";
  note.textContent = "being written…";
  box.hidden = false;
  try {
    for await (const piece of news) {
      const following = text.scrollTop + text.clientHeight >= text.scrollHeight - 4;
      text.append(piece.critique ?? "");
      if (following) text.scrollTop = text.scrollHeight;
      if (piece.error || piece.finish_reason) note.textContent = ending(piece);
    }
  } catch (error) {
    note.textContent = signal.aborted ? "cancelled" : "broken off";
    throw error;
  } finally {
    // If the server is gone, the plain text stays.
    markup("playground/critique", { text: text.textContent }).then((made) => (text.innerHTML = made), () => {});
  }
}

function ending({ error, finish_reason, critique_grade }) {
  if (error) return `failed: ${error.message}`;
  if (finish_reason !== "stop") return "cut off at --critique-tokens";
  return critique_grade === null ? "ends with no grade" : `ends with ${critique_grade} out of 10`;
}

// Asked again and again, as the server may have been restarted with other models.
async function connect() {
  const names = (await json("v1/models")).data.map((model) => model.id);
  loaded.sampler = names.includes("winnow-best-of-n");
  loaded.scorer = names.includes("winnow-grade");
  loaded.writer = names.includes("winnow-critic");
  solve.disabled = !loaded.sampler;
  criticise.disabled = false;
}

function sayWhatIsLoaded() {
  state.textContent = [
    loaded.sampler ? "" : "Start the server with --model to have solutions drawn.",
    loaded.scorer ? "" : "Start it with --critic to have them graded.",
  ].join(" ");
}

async function watch() {
  for (let locked = false; ; await new Promise((resolve) => setTimeout(resolve, 2000))) {
    // Each refused key makes the browser ask for one, so after that only a button asks again.
    locked &&= !running;
    if (running || locked || (document.hidden && "sampler" in loaded)) continue;
    const error = await connect().catch((error) => error);
    locked = error?.status === 401;
    if (running) continue;
    if (error) state.textContent = error.message;
    else sayWhatIsLoaded();
    if (!error && fault.textContent === STOPPED) fault.hidden = true;
  }
}

// New work takes the place of the work in hand. The last results stay, marked, until there are new ones.
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  running?.abort();
  const work = (running = new AbortController());
  const given = { problem: problem.value, reference: reference.value.trim() || undefined };
  fault.hidden = true;
  cancel.hidden = false;
  results.ariaBusy = true;
  earlier.hidden = !results.hasChildNodes();
  try {
    if (!given.problem.trim()) throw new Error("Type a problem.");
    await connect();
    await (event.submitter === solve ? draw : grade)(given, work.signal);
  } catch (error) {
    if (!work.signal.aborted) {
      fault.textContent = error.message;
      fault.hidden = false;
      work.abort(); // whatever else it had asked for
    }
  }
  if (running !== work) return;
  running = undefined;
  cancel.hidden = true;
  results.ariaBusy = false;
  sayWhatIsLoaded();
});

// What was typed outlasts a reload.
for (const field of [problem, solution, reference, samples, tokens]) {
  field.value = sessionStorage.getItem(field.name) ?? field.value;
  field.addEventListener("input", () => sessionStorage.setItem(field.name, field.value));
}

// By itself, Enter would press the first button, whatever has been pasted.
form.addEventListener("keydown", (event) => {
  if (event.key === "Escape") running?.abort();
  if (event.key !== "Enter" || event.isComposing || !event.target.matches("input")) return;
  event.preventDefault();
  (solution.value.trim() || !loaded.sampler ? criticise : solve).click();
});

cancel.addEventListener("click", () => running?.abort());

watch();
