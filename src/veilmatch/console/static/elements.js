/**
 * Returns an element that the page is known to have.
 * @template {Element} Kind
 * @param {new () => Kind} kind
 * @param {string} selector
 * @param {ParentNode} within
 * @returns {Kind}
 */
export function one(kind, selector, within = document) {
  const found = within.querySelector(selector);
  if (found instanceof kind) return found;
  throw new Error(`the page has no ${selector}`);
}

/**
 * @template {Element} Kind
 * @param {new () => Kind} kind
 * @param {string} selector
 * @returns {Kind[]}
 */
export function all(kind, selector) {
  return [...document.querySelectorAll(selector)].flatMap((each) => (each instanceof kind ? [each] : []));
}
