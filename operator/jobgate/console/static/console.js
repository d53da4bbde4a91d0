import { morph } from "./morph.js";

const PAUSE_MS = 2000;
const byId = (id) => document.getElementById(id);
let live = true;
let latest = 0;
let toastTimer;

async function refresh() {
  const number = ++latest;
  const reply = await fetch(location.href).catch(() => null);
  const html = (await reply?.text().catch(() => "")) ?? "";
  if (number !== latest) return;
  const fresh = new DOMParser().parseFromString(html, "text/html").getElementById("main");
  byId("offline").hidden = Boolean(fresh);
  // An error page must not take the place of a form that is being filled in.
  if (fresh && (reply.ok || !document.querySelector("dialog[open]"))) morph(byId("main"), fresh);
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

function toast(message) {
  byId("toast").textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").textContent = ""), 8000);
}

async function send(form, submitter) {
  const reply = await fetch(form.getAttribute("action"), {
    method: "POST",
    headers: { "X-CSRF-Token": document.querySelector("meta[name=csrf]").content },
    body: new URLSearchParams(new FormData(form, submitter)),
  }).catch(() => null);
  const unknown = { message: "The console gave no answer. Check whether this took effect before you repeat it." };
  return { ok: reply?.ok, ...((await reply?.json().catch(() => null)) ?? unknown) };
}

async function act(form, submitter) {
  const output = form.querySelector("output");
  form.ariaBusy = "true";
  output.className = "notice";
  output.textContent = "Working…";
  const answer = await send(form, submitter);
  form.ariaBusy = null;
  if (!answer.ok || answer.preview) {
    output.className = answer.ok ? "notice busy" : "notice bad";
    output.textContent = answer.message;
    if (!form.closest("dialog").open) toast(answer.message);
  } else if (answer.location) {
    sessionStorage.toast = answer.message;
    location.assign(answer.location);
  } else {
    form.reset();
    output.textContent = "";
    form.closest("dialog").close();
    toast(answer.message);
    await refresh();
  }
}

document.addEventListener("submit", (event) => {
  if (event.target.getAttribute("method") !== "post") return;
  event.preventDefault();
  if (!event.target.ariaBusy) act(event.target, event.submitter);
});

document.addEventListener("click", ({ target }) => {
  if (target.matches("[aria-haspopup=dialog]")) target.nextElementSibling.showModal();
  if (target.matches("[data-close]")) target.closest("dialog").close();
  if (target.id === "live") {
    live = !live;
    target.ariaPressed = String(live);
    target.textContent = live ? "Live" : "Frozen";
  }
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  search.focus();
});

document.addEventListener("visibilitychange", () => live && !document.hidden && refresh());

for (const log of document.querySelectorAll(".log")) log.scrollTop = log.scrollHeight;
if (sessionStorage.toast) toast(sessionStorage.toast);
delete sessionStorage.toast;
keepFresh(PAUSE_MS);
