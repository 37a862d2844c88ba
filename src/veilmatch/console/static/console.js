/** Comforts for the console's pages. Each page works without them, but for the camera. */

import { capture } from "./capture.js";
import { all, one } from "./elements.js";

const [SESSION_MILLISECONDS, TYPING_MILLISECONDS] = [60_000, 200];

/**
 * Shows the results while the operator types. Whatever is not a list of results is opened as a page.
 * A search opens every name, and cannot be cut short, so only one runs at a time.
 * @param {HTMLFormElement} form
 */
function searchWhileTyping(form) {
  const box = one(HTMLInputElement, "[type=search]", form);
  let [timer, running] = [0, false];
  async function search() {
    clearTimeout(timer);
    if (running) return;
    running = true;
    const asked = box.value;
    try {
      const response = await fetch(form.action, { method: "POST", body: new FormData(form) });
      const answer = new DOMParser().parseFromString(await response.text(), "text/html");
      const results = one(HTMLElement, "#results", answer);
      one(HTMLElement, "#results").replaceWith(results);
      one(HTMLElement, "#announcer").textContent = results.querySelector("[data-announce]")?.textContent ?? "";
      history.replaceState(null, "", response.url);
    } catch {
      return form.submit();
    }
    running = false;
    if (box.value !== asked) search();
  }
  form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = window.setTimeout(search, TYPING_MILLISECONDS);
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    search();
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "/" && !(event.target instanceof HTMLInputElement)) {
      event.preventDefault();
      box.focus();
      box.select();
    } else if (event.key === "ArrowDown" || event.key === "ArrowUp") {
      const stops = [box, ...all(HTMLElement, "#results :is(.who a, button)")];
      const at = stops.findIndex((each) => each.matches(":focus"));
      if (at < 0) return;
      event.preventDefault();
      stops[at + (event.key === "ArrowDown" ? 1 : -1)]?.focus();
    }
  });
}

/** A screen that is left alone shows no names once its session has ended. */
async function leaveIfSignedOut() {
  const response = await fetch("/session").catch(() => undefined);
  if (response?.status === 401) location.replace(location.pathname + location.search);
}

/** @param {HTMLElement} button */
async function copyKey(button) {
  const key = one(HTMLElement, "#api-key");
  getSelection()?.selectAllChildren(key);
  await navigator.clipboard.writeText(key.textContent);
  button.textContent = "Copied";
}

document.documentElement.classList.add("with-script");
for (const form of all(HTMLFormElement, "form.search")) searchWhileTyping(form);
for (const section of all(HTMLElement, ".capture")) capture(section);
for (const button of all(HTMLElement, "[data-copy]")) button.onclick = () => copyKey(button);
for (const button of all(HTMLElement, "[data-print]")) button.onclick = () => print();
for (const input of all(HTMLInputElement, "#zone")) input.value = Intl.DateTimeFormat().resolvedOptions().timeZone;
if (document.body.matches(".signed-in")) setInterval(leaveIfSignedOut, SESSION_MILLISECONDS);
[...all(HTMLElement, "[aria-invalid]"), ...all(HTMLElement, ".notice[tabindex]")][0]?.focus();

document.addEventListener("submit", (event) => {
  if (!event.defaultPrevented) event.submitter?.classList.add("busy");
});
addEventListener("pageshow", (event) => {
  if (event.persisted) location.reload();
});
