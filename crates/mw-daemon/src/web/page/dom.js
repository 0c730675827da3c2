// Making elements, and changing the page to match them. Text only ever becomes a text node.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | boolean | undefined>} Attributes */

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id */
export function inputById(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * @param {string} tag With its classes, as in `div.line.found`.
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function element(tag, attributes, ...children) {
  const [name, ...classes] = tag.split(".");
  const made = document.createElement(name);
  if (classes.length > 0) made.className = classes.join(" ");
  for (const [key, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) set(made, key, value === true ? "" : value);
  }
  made.append(...present(children));
  return made;
}

/**
 * Gives a parent these children. The elements that it has are kept where they match, by `data-key` or else by
 * their order, so that a redraw costs neither the focus nor a click that is under way.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function redraw(parent, children) {
  const focused = document.activeElement;
  patch(parent, present(children).map((child) => (typeof child === "string" ? new Text(child) : child)));
  if (!(focused instanceof HTMLElement) || focused === document.activeElement) return;
  // Moving an element takes the focus from it. If it is gone, whatever held it gets the focus.
  const heir = focused.isConnected ? focused : parent.closest("[tabindex]");
  if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
}

/** @param {Child[]} children */
function present(children) {
  return /** @type {(Node | string)[]} */ (children.filter(Boolean));
}

/**
 * @param {Node} parent
 * @param {Node[]} wanted
 */
function patch(parent, wanted) {
  const old = Map.groupBy(parent.childNodes, identity);
  const pairs = wanted.map((node) => ({ node, kept: old.get(identity(node))?.shift() }));
  for (const unused of [...old.values()].flat()) unused.remove();
  let next = parent.firstChild;
  for (const { node, kept } of pairs) {
    if (kept && !kept.isEqualNode(node)) update(kept, node);
    if (kept && kept === next) next = kept.nextSibling;
    else parent.insertBefore(kept ?? node, next);
  }
}

/** @param {Node} node */
function identity(node) {
  return node instanceof HTMLElement ? `${node.tagName} ${node.dataset.key}` : "";
}

/**
 * @param {Node} kept
 * @param {Node} wanted
 */
function update(kept, wanted) {
  if (!(kept instanceof HTMLElement && wanted instanceof HTMLElement)) {
    kept.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of kept.getAttributeNames()) if (!wanted.hasAttribute(name)) kept.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (kept.getAttribute(name) !== value) set(kept, name, value);
  patch(kept, [...wanted.childNodes]);
}

/**
 * The page's security policy refuses a style that is set as an attribute.
 * @param {HTMLElement} target
 * @param {string} name
 * @param {string} value
 */
function set(target, name, value) {
  if (name === "style") target.style.cssText = value;
  else target.setAttribute(name, value);
}
