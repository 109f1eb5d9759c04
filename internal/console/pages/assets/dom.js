/**
 * Returns an element that the layout always has.
 * @param {string} selector
 */
export function element(selector) {
  return /** @type {HTMLElement} */ (document.querySelector(selector));
}

/**
 * Listens on the document, since updates add and remove elements.
 * @param {string} type
 * @param {string} selector
 * @param {(target: HTMLElement, event: Event) => void} handle
 */
export function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const target = event.target instanceof Element && event.target.closest(selector);
    if (target instanceof HTMLElement) handle(target, event);
  });
}
