// Keeps the overview current. The server renders and escapes all markup.
const fault = document.getElementById("fault");

async function follow(part) {
  let shown;
  for (;;) {
    const started = performance.now();
    if (!document.hidden) {
      try {
        const reply = await fetch(part.dataset.follow);
        const markup = await reply.text();
        if (!reply.ok) throw new Error(messageOf(markup));
        if (markup !== shown) part.innerHTML = shown = markup;
        if (fault.dataset.from === part.dataset.follow) fault.hidden = true;
      } catch (error) {
        fault.textContent = `This page is no longer up to date: ${error.message}`;
        fault.dataset.from = part.dataset.follow;
        fault.hidden = false;
      }
    }
    // A large run's report takes a while, and the job needs the processor more.
    const rest = Math.max(1000 * part.dataset.seconds, 3 * (performance.now() - started));
    await new Promise((resolve) => setTimeout(resolve, rest));
  }
}

function messageOf(markup) {
  const page = new DOMParser().parseFromString(markup, "text/html");
  return (page.querySelector("[role=alert]") ?? page.body).textContent;
}

document.querySelectorAll("[data-follow]").forEach(follow);
document.querySelector("select")?.addEventListener("change", (event) => event.target.form.submit());
