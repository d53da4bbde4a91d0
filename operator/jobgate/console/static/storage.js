// What a tab keeps from one page to the next. It belongs to the person who signed in, or to one run of the local console.

const owner = document.querySelector("meta[name=owner]").content;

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

export const forgetAll = () => sessionStorage.clear();

if (kept("owner") !== owner) forgetAll();
keep("owner", owner);
