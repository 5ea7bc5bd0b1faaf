// Element construction. Users' text reaches a page only as text nodes, and the Content-Security-Policy forbids parsing
// any string as HTML.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Create an element whose writing direction follows `text`. */
export const createUserText = (tag, className, text) => createElement(tag, { className, dir: "auto" }, text);

export const createNote = (...children) => createElement("p", { className: "note" }, ...children);

export const withId = (id, element) => Object.assign(element, { id });

/** Create a table with a header for each of `columnNames`. `rows` holds each row's cell elements. */
export function createTable(id, columnNames, rows) {
  const headers = columnNames.map((name) => createElement("th", { scope: "col" }, name));
  const createRow = (cells) => createElement("tr", {}, ...cells);
  const head = createElement("thead", {}, createRow(headers));
  return createElement("table", { id }, head, createElement("tbody", {}, ...rows.map(createRow)));
}

/** Does not replace an equal text node, which would clear its selection and announce it again. */
export function setText(id, text) {
  if (getElement(id).textContent !== text) getElement(id).textContent = text;
}

/** Create a button whose accessible name is `label` followed by `subject`, to distinguish similar buttons. */
export const createButton = (label, subject, properties) =>
  createElement("button", { type: "button", ariaLabel: subject ? `${label}: ${subject}` : null, ...properties }, label);

/** Give `element` the space-separated `keys` as shortcuts. The style sheet displays `hint`, outside its name. */
export function addShortcut(element, keys, hint = keys) {
  element.ariaKeyShortcuts = keys;
  element.dataset.hint = hint;
  return element;
}

/** Call `render`, which replaces the children of `container`, and restore the focus and scroll offsets by index. */
export function renderInPlace(container, render) {
  const findControls = () => [...container.querySelectorAll("[tabindex], a, button, summary")];
  const previousControls = findControls();
  const focusedIndex = previousControls.indexOf(document.activeElement);
  const scrollOffsets = previousControls.map(({ scrollLeft, scrollTop }) => ({ left: scrollLeft, top: scrollTop }));
  render();
  const controls = findControls();
  for (const [index, offset] of scrollOffsets.entries()) controls[index]?.scrollTo(offset);
  if (focusedIndex >= 0) (controls[focusedIndex] ?? container).focus({ preventScroll: true });
}
