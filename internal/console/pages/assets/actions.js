// Carries out what the buttons ask for: confirmations, requests and reveals.
import { element, on } from "./dom.js";
import { refresh } from "./live.js";

const TOAST_MS = 10000;
const GIVE_UP_MS = 40000;

const dialog = /** @type {HTMLDialogElement} */ (element("#confirm"));
const toast = element("#toast");
let toastTimer = 0;
let sending = false;

// The dialog gets a copy, outside the part that updates, so what was read is what is confirmed.
on("click", "[data-confirm]:not([aria-disabled])", (button) => {
  const question = /** @type {HTMLTemplateElement} */ (button.nextElementSibling);
  element("#confirm form").replaceChildren(question.content.cloneNode(true));
  element("#confirm-error").textContent = "";
  dialog.dataset.api = apiOf(button);
  dialog.showModal();
});

on("click", "[data-action]", async (button) => {
  if (sending) return;
  sending = true;
  button.ariaBusy = "true";
  const { ok, text } = await post(`${apiOf(button)}/${button.dataset.action}`, button.dataset.body ?? "{}");
  button.ariaBusy = null;
  sending = false;
  if (!ok && dialog.open) {
    element("#confirm-error").textContent = text;
    return;
  }
  dialog.close();
  toast.dataset.outcome = ok ? "done" : "error";
  toast.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast.replaceChildren(), TOAST_MS);
  refresh();
});

/** @param {Element} button */
function apiOf(button) {
  return button.closest("[data-api]")?.getAttribute("data-api") ?? "";
}

/**
 * @param {string} path
 * @param {string} body
 * @returns {Promise<{ok: boolean, text: string}>}
 */
async function post(path, body) {
  try {
    const reply = await fetch(location.origin + path, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body,
      signal: AbortSignal.timeout(GIVE_UP_MS),
    });
    const doc = await reply.json().catch(() => ({}));
    return { ok: reply.ok, text: doc.message ?? doc.error ?? `The server answered with status ${reply.status}.` };
  } catch {
    return { ok: false, text: "rowtide did not answer, so the request may not have been saved." };
  }
}

// Reveals open by CSS. Safari does not focus a button that is tapped, and Escape must hide what covers other text.
on("click", ".reveal button", (button) => button.focus());
for (const type of ["click", "focusin", "pointerover"]) {
  on(type, ".reveal", () => document.body.classList.remove("unrevealed"));
}
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") document.body.classList.add("unrevealed");
});
