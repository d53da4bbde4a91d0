// Sends an action. The answer has `ok`, `status` and `message`, and whatever else the console has said.

const UNKNOWN = "The console gave no answer, so this may or may not have been done. You can send it again: it is done only once.";
const REFUSED = "The console refused this, and did nothing. Your session has ended, or the console was restarted. Sign in again, and reload this page.";

// Ties a request to the session that loaded this page.
export const SESSION_HEADERS = { "X-CSRF-Token": document.querySelector("meta[name=csrf]").content };

export async function send(url, body) {
  const reply = await fetch(url, { method: "POST", headers: SESSION_HEADERS, body, redirect: "manual" }).catch(() => null);
  const said = await reply?.json().catch(() => null);
  if (said?.message) return { ...said, ok: reply.ok, status: reply.status };
  const refused = reply?.type === "opaqueredirect" || [401, 403].includes(reply?.status);
  return { ok: false, status: reply?.status, message: refused ? REFUSED : UNKNOWN };
}
