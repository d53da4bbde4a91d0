import { restoreForm } from "./forms.js";
import { keepLogsInPlace } from "./logs.js";
import { morph } from "./morph.js";
import { SESSION_HEADERS } from "./send.js";
import { showKeptToast } from "./toast.js";

const PAUSE_MS = 2000;
const byId = (id) => document.getElementById(id);
let live = true;
let latest = 0;

async function refresh() {
  const number = ++latest;
  const reply = await fetch(location.href, { headers: SESSION_HEADERS }).catch(() => null);
  const html = (await reply?.text().catch(() => "")) ?? "";
  if (number !== latest) return;
  const fresh = new DOMParser().parseFromString(html, "text/html").getElementById("main");
  byId("offline").hidden = Boolean(fresh);
  // An error page must not take the place of a form that is being filled in.
  if (fresh && (reply.ok || !document.querySelector("dialog[open]"))) keepLogsInPlace(() => morph(byId("main"), fresh));
}

async function keepFresh(pause) {
  await new Promise((wake) => setTimeout(wake, pause));
  const start = performance.now();
  try {
    if (live && !document.hidden) await refresh();
  } finally {
    // A page that is slow to render is requested less often.
    keepFresh(Math.min(Math.max(PAUSE_MS, 3 * (performance.now() - start)), 15000));
  }
}

document.addEventListener("click", ({ target }) => {
  if (target.id !== "live") return;
  live = !live;
  target.ariaPressed = String(live);
  target.textContent = live ? "Live" : "Frozen";
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  search.focus();
});

document.addEventListener("visibilitychange", () => live && !document.hidden && refresh());
document.addEventListener("acted", refresh);
// A page from the browser's back/forward cache may be one of an earlier session.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

showKeptToast();
restoreForm();
keepFresh(PAUSE_MS);
