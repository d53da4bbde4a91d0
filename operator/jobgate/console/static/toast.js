import { keep, kept } from "./storage.js";

let timer;

export function toast(message) {
  const element = document.getElementById("toast");
  element.textContent = message;
  clearTimeout(timer);
  timer = setTimeout(() => (element.textContent = ""), 8000);
}

export const toastOnNextPage = (message) => keep("toast", message);

export function showKeptToast() {
  if (kept("toast")) toast(kept("toast"));
  keep("toast", null);
}
