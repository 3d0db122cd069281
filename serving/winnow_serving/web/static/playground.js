// Calls the public routes. If the server has a key, the browser asked for it, and sends it.
const form = document.forms[0];
const { problem, solution, reference, samples, tokens, solve, criticise } = form.elements;
const [state, fault, results] = ["state", "fault", "results"].map((id) => document.getElementById(id));
const loaded = {};

async function call(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" } };
  const address = new URL(path, location.origin + location.pathname);
  const reply = await fetch(address, body && { ...post, body: JSON.stringify(body) });
  if (reply.ok) return reply;
  const refusal = await reply.json().catch(() => null);
  throw new Error(refusal?.error?.message ?? `the server answered ${reply.status}`);
}

const json = async (path, body) => (await call(path, body)).json();

async function draw(given) {
  const { choices } = await json("v1/chat/completions", {
    model: "winnow-best-of-n",
    messages: [{ role: "user", content: given.problem }],
    n: samples.valueAsNumber,
    best_of: samples.valueAsNumber,
    max_tokens: tokens.valueAsNumber || undefined,
    reference: given.reference,
  });
  return choices.map((choice) => ({ ...choice, ...choice.message }));
}

async function grade(given) {
  const content = solution.value;
  if (!content.trim()) throw new Error("Paste the solution to criticise.");
  if (!loaded.scorer && !given.reference) throw new Error("With no critic, give a reference answer.");
  if (!loaded.scorer) return [{ content }];
  const { data } = await json("v1/score", { ...given, responses: [content], critique: loaded.writer });
  return [{ ...data[0], content }];
}

async function answer(produce) {
  const given = { problem: problem.value, reference: reference.value.trim() || undefined };
  const found = await produce(given);
  const responses = found.map((one) => one.content ?? "");
  const checks = given.reference
    ? (await json("v1/verify", { ...given, responses })).data
    : [];
  const solutions = found.map((one, place) => ({
    ...one,
    ...checks[place],
    errors: [one.error, checks[place]?.error].filter(Boolean),
  }));
  const scorer = loaded.scorer ? "score" : "share of the vote";
  // The server escapes all text in this markup.
  results.innerHTML = await (await call("playground", { problem: given.problem, scorer, solutions })).text();
}

function ready() {
  solve.disabled = !loaded.sampler;
  criticise.disabled = false;
  state.textContent = [
    loaded.sampler ? "" : "Start the server with --model to have solutions drawn.",
    loaded.scorer ? "" : "Start it with --critic to have them graded.",
  ].join(" ");
}

async function connect() {
  try {
    const names = (await json("v1/models")).data.map((model) => model.id);
    loaded.sampler = names.includes("winnow-best-of-n");
    loaded.scorer = names.includes("winnow-grade");
    loaded.writer = names.includes("winnow-critic");
    ready();
  } catch (error) {
    state.textContent = `Waiting for the server: ${error.message}`;
    setTimeout(connect, 2000);
  }
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  solve.disabled = criticise.disabled = fault.hidden = true;
  state.textContent = "Working…";
  results.replaceChildren();
  try {
    await answer(event.submitter === solve ? draw : grade);
  } catch (error) {
    fault.textContent = error.message;
    fault.hidden = false;
  }
  ready();
});

connect();
