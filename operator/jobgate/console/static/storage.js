// What a tab keeps from one page to the next. It belongs to one session, and is dropped when another begins.

const owner = document.querySelector("meta[name=csrf]").content;

export const kept = (key) => JSON.parse(sessionStorage.getItem(key));

export function keep(key, value) {
  try {
    if (value) sessionStorage.setItem(key, JSON.stringify(value));
    else sessionStorage.removeItem(key);
  } catch {
    // The storage is full. The form still works, but an older copy of it must not come back.
    sessionStorage.removeItem(key);
  }
}

if (kept("owner") !== owner) sessionStorage.clear();
keep("owner", owner);
