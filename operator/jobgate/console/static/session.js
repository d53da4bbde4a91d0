// Only the hosted console loads this.

import { forgetAll } from "./storage.js";
import { toast } from "./toast.js";

async function signOut() {
  forgetAll();
  const reply = await fetch("/auth/sign-out", { method: "POST" }).catch(() => null);
  if (reply?.ok) location.assign("/auth/signed-out");
  else toast("The sign-out failed, so you are still signed in. Try again.");
}

// An open form hides the rest of the page, so it needs its own way back.
document.addEventListener("session-ended", ({ target: form }) => {
  form.querySelector("output").append(document.getElementById("sign-in-again").content.cloneNode(true));
});

document.addEventListener("click", (event) => {
  if (event.target.id === "sign-out") signOut();
  if (event.target.matches("[data-sign-in]")) {
    // A link to the same URL would only scroll if the URL has a fragment.
    event.preventDefault();
    location.reload();
  }
});
