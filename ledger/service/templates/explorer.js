// Follows a live run, and copies commands. Pages work without it.
const main = document.querySelector("main");
const notice = document.querySelector("#live");
const all = (selector) => [...main.querySelectorAll(selector)];
const busy = () => String(getSelection()) || main.querySelector("details[open], input:focus");
const identity = (element) => `${element.tagName} ${element.getAttribute("href")} ${element.ariaLabel ?? element.textContent}`;
const twins = (name) => all("a, button, input, summary, [tabindex]").filter((element) => identity(element) === name);

async function get(url) {
  const reply = await fetch(url);
  if (reply.status === 401) location.reload(); // the token was revoked
  if (!reply.ok) throw new Error(reply.statusText);
  return reply;
}

async function refresh() {
  const run = await (await get(main.dataset.api)).json();
  if (run.damage || run.fault) return location.reload();
  if (run.checkpoint === main.dataset.checkpoint || busy()) return;
  const page = new DOMParser().parseFromString(await (await get(location.href)).text(), "text/html");
  const fresh = page.querySelector("main");
  const focused = identity(document.activeElement);
  const place = twins(focused).indexOf(document.activeElement);
  const scrolled = all(".wide").map((table) => table.scrollLeft);
  main.replaceChildren(...fresh.childNodes);
  main.dataset.checkpoint = fresh.dataset.checkpoint;
  all(".wide").forEach((table, index) => (table.scrollLeft = scrolled[index] ?? 0));
  twins(focused)[place]?.focus({ preventScroll: true });
}

async function watch() {
  try {
    if (!document.hidden) await refresh();
    notice.textContent = "";
  } catch {
    notice.textContent = "The server does not answer, so this page may be out of date.";
  }
  setTimeout(watch, 2000);
}

setTimeout(watch, 2000);

main.addEventListener("click", async ({ target }) => {
  if (!target.matches(".command button")) return;
  await navigator.clipboard.writeText(target.previousElementSibling.textContent);
  target.textContent = "Copied";
  setTimeout(() => (target.textContent = "Copy"), 2000);
});
