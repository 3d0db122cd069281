// Keeps the overview current, and works a card's buttons. The server renders and escapes all markup.
const stale = document.getElementById("stale");

async function markupOf(address, options) {
  const reply = await fetch(address, options).catch(() => {
    throw new Error("The viewer does not answer. Has `winnow view` stopped?");
  });
  const markup = await reply.text();
  if (reply.ok) return markup;
  const page = parsed(markup);
  throw new Error((page.querySelector("[role=alert]") ?? page.body).textContent);
}

const parsed = (markup) => new DOMParser().parseFromString(markup, "text/html");
export const fetched = async (...request) => parsed(await markupOf(...request));

// Says on the page why a fetch failed, until one for the same `part` succeeds.
async function markupAt(address, part) {
  try {
    const markup = await markupOf(address);
    if (stale.dataset.part === part) stale.hidden = true;
    return markup;
  } catch (error) {
    stale.textContent = `This page is no longer up to date: ${error.message}`;
    stale.dataset.part = part;
    stale.hidden = false;
  }
}

async function follow(part) {
  const { first, follow: address, seconds } = part.dataset;
  let shown;
  async function show(from) {
    const markup = await markupAt(from, address);
    if (markup !== undefined && markup !== shown) part.innerHTML = shown = markup;
  }
  if (first) await show(first);
  for (;;) {
    const started = performance.now();
    if (!document.hidden) await show(address);
    // A large run's report takes a while, and the job needs the processor more.
    const rest = Math.max(1000 * seconds, 3 * (performance.now() - started));
    await new Promise((resolve) => setTimeout(resolve, rest));
  }
}

// Fetches the card's texts afresh, raw or typeset, and leaves open what was open.
async function redraw(card, raw) {
  const scorer = new URLSearchParams(location.search).get("scorer") ?? "";
  const address = `${card.dataset.source}&${new URLSearchParams({ scorer, raw: Number(raw) })}`;
  card.dataset.wanted = address;
  const markup = await markupAt(address, "card");
  if (card.dataset.wanted !== address) return; // a later click has asked for the other
  delete card.dataset.wanted;
  if (markup === undefined) return;
  const folds = (root) => [...root.querySelectorAll("details")];
  const fresh = parsed(markup).querySelector("article");
  const open = folds(card).map((fold) => fold.open);
  folds(fresh).forEach((fold, at) => (fold.open = open[at]));
  const panes = () => [...card.querySelectorAll(".turns, .thinking .text, .solution")];
  const scrolled = panes().map((pane) => pane.scrollTop / (pane.scrollHeight || 1));
  const focused = card.contains(document.activeElement) && document.activeElement.name;
  card.replaceChildren(...fresh.children);
  card.classList.toggle("raw", raw);
  panes().forEach((pane, at) => scrolled[at] && (pane.scrollTop = scrolled[at] * pane.scrollHeight));
  card.querySelector("[name=widen]").ariaPressed = card.classList.contains("widened");
  if (focused) card.querySelector(`[name=${focused}]`).focus({ preventScroll: true });
}

for (const card of document.querySelectorAll("[data-source]")) {
  card.addEventListener("click", ({ target }) => {
    if (target.name === "raw") redraw(card, !card.classList.contains("raw"));
    if (target.name === "thinking") {
      const folds = [...card.querySelectorAll(".thinking")];
      const open = folds.some((fold) => !fold.open);
      folds.forEach((fold) => (fold.open = open));
      card.querySelector(".turns").open ||= open;
    }
    if (target.name === "widen") {
      target.ariaPressed = card.classList.toggle("widened");
      card.scrollIntoView();
    }
  });
  const opened = ({ target }) => {
    if (target.open && "plain" in target.dataset && !card.dataset.wanted) redraw(card, false);
  };
  card.addEventListener("toggle", opened, { capture: true }); // it does not bubble
}
document.querySelectorAll("[data-follow]").forEach(follow);
document.querySelector("select")?.addEventListener("change", (event) => event.target.form.submit());
