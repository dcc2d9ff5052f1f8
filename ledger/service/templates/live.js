// Swaps in the page's new content when the ledger grows or is found damaged. Pages work without it.
const main = document.querySelector("main");
const notice = document.querySelector("#live");
const focusable = () => [...main.querySelectorAll("a, button, input, summary, [tabindex]")];
const busy = () => document.hidden || String(getSelection()) || main.querySelector("details[open], input:focus");

async function get(url) {
  const reply = await fetch(url);
  if (!reply.ok && reply.status !== 409) throw new Error(reply.statusText);
  return reply;
}

async function refresh() {
  const run = await (await get(main.dataset.api)).json();
  if (run.damage) return location.reload();
  if (run.checkpoint === main.dataset.checkpoint || busy()) return;
  const page = new DOMParser().parseFromString(await (await get(location.href)).text(), "text/html");
  const fresh = page.querySelector("main");
  const identity = (element) => `${element.tagName} ${element.getAttribute("href")} ${element.ariaLabel ?? element.textContent}`;
  const twins = (name) => focusable().filter((element) => identity(element) === name);
  const focused = identity(document.activeElement);
  const place = twins(focused).indexOf(document.activeElement);
  main.replaceChildren(...fresh.childNodes);
  main.dataset.checkpoint = fresh.dataset.checkpoint;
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
