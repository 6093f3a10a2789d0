// Gives commands to a page's keys and buttons.

/** @param {Record<string, (() => void) | undefined>} keys Letters are in lower case. */
export function listenForKeys(keys) {
  document.addEventListener("keydown", (event) => {
    const isTyping = event.target instanceof Element && event.target.matches("input, select");
    // AltGr, which many layouts need for brackets, arrives as Ctrl and Alt.
    const isShortcut =
      event.metaKey || (event.ctrlKey !== event.altKey && /^[a-z0-9]$/i.test(event.key));
    const command = keys[event.key.length > 1 ? event.key : event.key.toLowerCase()];
    const isCovered = document.querySelector("dialog[open]");
    if (!command || isTyping || isShortcut || isCovered || event.defaultPrevented) return;
    event.preventDefault();
    command();
  });
}

/** @param {Record<string, () => void>} commands By id. A page need not have each button. */
export function wireButtons(commands) {
  for (const [id, command] of Object.entries(commands)) {
    document.getElementById(id)?.addEventListener("click", command);
  }
}
