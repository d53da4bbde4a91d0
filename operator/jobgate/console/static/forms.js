// The dialogs of the actions. What is typed lasts until the dialog is closed, even across a reload.

import { send } from "./send.js";
import { keep, kept } from "./storage.js";
import { toast, toastOnNextPage } from "./toast.js";

const DRAFT = `draft ${location.pathname}`;
// A change to any other field makes it another action, with a new id and a new preview.
const SIDE_FIELDS = ["reason", "priority"];
const SESSION_ENDED = 401;
const REFUSED_FOR_STATE = 409;

// The open form, with its action's id and the plan of its preview.
let current = null;

const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
const urlOf = (form) => form.getAttribute("action");
const previewButton = (form) => form.querySelector("button[name=preview]");
const valueProperty = (field) => (field.type === "checkbox" ? "checked" : "value");
// A box that confirms a risk must be ticked again.
const keptFields = (form) => [...form.querySelectorAll("input:not([type=checkbox][required]), textarea, select")];

function saveDraft() {
  const { form, id } = current;
  const values = keptFields(form).map((field) => [field.name, field[valueProperty(field)]]);
  keep(DRAFT, { url: urlOf(form), id, values });
}

function paragraph(line) {
  const element = document.createElement("p");
  const time = (textContent) => Object.assign(document.createElement("time"), { textContent });
  // Each second part is a time, which must not break at the end of a line.
  element.append(...line.split(/(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)/).map((part, index) => (index % 2 ? time(part) : part)));
  return element;
}

function say(form, tone, ...lines) {
  const output = form.querySelector("output");
  output.className = `notice ${tone}`;
  output.replaceChildren(...lines.map(paragraph));
  if (lines.length) form.querySelector("footer").scrollIntoView({ block: "nearest" });
}

function setPlan(plan) {
  current.plan = plan;
  current.form.querySelector("[data-confirm]").disabled = Boolean(previewButton(current.form)) && !plan;
}

// Starts a new action. An answer to an earlier one no longer changes the form.
function begin(form, id = newId()) {
  current = { form, id };
  form.ariaBusy = null;
  setPlan(null);
  say(form, "");
  saveDraft();
}

function open(form, draft) {
  const values = new Map(draft?.values);
  form.reset();
  for (const field of keptFields(form)) if (values.has(field.name)) field[valueProperty(field)] = values.get(field.name);
  form.closest("dialog").showModal();
  begin(form, draft?.id);
  if (previewButton(form)?.matches("[data-at-once]")) submit(previewButton(form));
}

export function restoreForm() {
  const draft = kept(DRAFT);
  const form = [...document.querySelectorAll("dialog form")].find((each) => urlOf(each) === draft?.url);
  if (form) open(form, draft);
  else keep(DRAFT, null);
}

async function submit(button) {
  const action = current;
  const { form } = action;
  const body = new URLSearchParams(new FormData(form, button));
  body.set("request_id", action.id);
  if (body.has("preview")) setPlan(null);
  else if (action.plan) body.set("plan", action.plan);
  form.ariaBusy = "true";
  say(form, "", "Working…");
  const answer = await send(urlOf(form), body);
  if (action === current) show(form, answer);
  else if (!body.has("preview")) toast(answer.message);
}

function show(form, answer) {
  if (answer.ok && answer.location) {
    // The form stays busy until the next page is there.
    keep(DRAFT, null);
    toastOnNextPage(answer.message);
    location.assign(answer.location);
  } else if (answer.ok && !answer.preview) {
    form.closest("dialog").close();
    toast(answer.message);
    document.dispatchEvent(new Event("acted"));
  } else {
    form.ariaBusy = null;
    // A rejected run is stored under its id, so another try needs a new one. After other errors, the id must stay.
    if (answer.status === REFUSED_FOR_STATE) begin(form);
    if (answer.preview) setPlan(answer.plan);
    say(form, answer.ok ? "busy" : "bad", answer.message, ...(answer.details ?? []));
    if (answer.status === SESSION_ENDED) form.dispatchEvent(new Event("session-ended", { bubbles: true }));
  }
}

function whileOpen(type, handle) {
  const isForOpenForm = ({ target }) => current?.form.closest("dialog").contains(target);
  document.addEventListener(type, (event) => isForOpenForm(event) && handle(event), { capture: true });
}

whileOpen("submit", (event) => {
  event.preventDefault();
  if (!current.form.ariaBusy) submit(event.submitter);
});

whileOpen("input", ({ target }) => (SIDE_FIELDS.includes(target.name) ? saveDraft() : begin(current.form)));

whileOpen("close", ({ target }) => {
  if (target.open) return; // It was opened again before this event came.
  current = null;
  keep(DRAFT, null);
});

// A parameter can hold several lines. While it has one, it behaves like any other field.
whileOpen("keydown", (event) => {
  const { target, key, shiftKey, isComposing } = event;
  if (key !== "Enter" || shiftKey || isComposing || !target.matches("textarea") || target.value.includes("\n")) return;
  event.preventDefault();
  current.form.querySelector("footer button").click();
});

whileOpen("paste", (event) => {
  const line = /^([^\r\n]+)\r?\n$/.exec(event.clipboardData.getData("text"))?.[1];
  if (!line || !event.target.matches("textarea") || event.target.value.includes("\n")) return;
  event.preventDefault();
  document.execCommand("insertText", false, line);
});

document.addEventListener("click", ({ target }) => {
  if (target.matches("[aria-haspopup=dialog]")) open(target.nextElementSibling.querySelector("form"));
  if (target.matches("[data-close]")) target.closest("dialog").close();
});
