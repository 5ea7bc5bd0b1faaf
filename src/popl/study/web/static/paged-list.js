// A list that shows one page of rows, and keeps the focus when they change.

import { createButton, createElement } from "./dom.js";
import { showNotice } from "./notice.js";

const SEARCH_DELAY_MS = 200;

/** Reuse the elements of unchanged rows. Focus in a replaced row moves to its replacement, or else to its successor. */
function updateRows(list, rows, { getKey, createRow }, fallbackFocusTarget) {
  const focusedElement = document.activeElement;
  const previousElements = [...list.children];
  const focusedIndex = previousElements.findIndex((element) => element.contains(focusedElement));
  const elementsByJson = new Map(previousElements.map((element) => [element.rowJson, element]));
  const elements = rows.map((row) => {
    const rowJson = JSON.stringify(row);
    const properties = { rowJson, rowKey: getKey(row), tabIndex: -1 };
    return elementsByJson.get(rowJson) ?? createElement("li", properties, ...createRow(row));
  });
  for (const element of previousElements) if (!elements.includes(element)) element.remove();
  for (const [index, element] of elements.entries()) {
    if (list.children[index] !== element) list.insertBefore(element, list.children[index] ?? null);
  }
  if (focusedIndex < 0 || document.activeElement === focusedElement) return;
  const sameRow = elements.find(({ rowKey }) => rowKey === previousElements[focusedIndex].rowKey);
  const sameButton = sameRow?.querySelector(`button[name="${focusedElement.name}"]`);
  // A successor is focused as a whole, so that pressing Enter again does not act on it.
  const target = sameButton ?? sameRow ?? elements[Math.min(focusedIndex, elements.length - 1)] ?? fallbackFocusTarget;
  target.focus({ preventScroll: true });
}

/**
 * Build the list in `container`, and return `reload({resetPage})`.
 *
 * `loadPage(parameters)` resolves to `{rows, total, page_size}`. `parameters` holds `offset` and the named fields
 * that `container` already has. `createRow(row)` returns a row's children, whose buttons need a `name`.
 */
export function createPagedList(container, { label, loadPage, formatTotal, ...rowOptions }) {
  const fields = [...container.querySelectorAll("input[name], select[name]")];
  const status = createElement("p", { className: "note", role: "status", tabIndex: -1 });
  const list = createElement("ul", { className: "rows", ariaLabel: label });
  const pageInput = createElement("input", { type: "number", min: 1, ariaLabel: `Page of ${label}` });
  const pageCountText = createElement("span", {});
  const previousButton = createButton("Previous", label, { onclick: () => goToPage(pageNumber - 1) });
  const nextButton = createButton("Next", label, { onclick: () => goToPage(pageNumber + 1) });
  const pager = createElement("div", { className: "pager", hidden: true });
  pager.append(previousButton, createElement("span", {}, pageInput, pageCountText), nextButton);
  container.append(status, pager, list);

  let [pageNumber, pageCount, pageSize] = [1, 1, 0];
  let requestCount = 0;
  let searchTimer = null;

  function renderPage({ rows, total }) {
    if (status.textContent !== formatTotal(total)) status.textContent = formatTotal(total);
    if (pageCount === 1 && pager.contains(document.activeElement)) status.focus();
    pager.hidden = pageCount === 1;
    if (document.activeElement !== pageInput) pageInput.value = pageNumber;
    pageInput.max = pageCount;
    pageCountText.textContent = ` of ${pageCount.toLocaleString("en")}`;
    previousButton.ariaDisabled = pageNumber === 1;
    nextButton.ariaDisabled = pageNumber === pageCount;
    updateRows(list, rows, rowOptions, status);
  }

  async function showPage(number) {
    const requestNumber = ++requestCount;
    const parameters = Object.fromEntries(fields.map(({ name, value }) => [name, value]));
    const page = await loadPage({ ...parameters, offset: (number - 1) * pageSize });
    if (requestNumber < requestCount) return;
    pageSize = page.page_size;
    pageCount = Math.max(1, Math.ceil(page.total / pageSize));
    if (number > pageCount) return showPage(pageCount);
    if (number !== pageNumber && status.getBoundingClientRect().top < 0) status.scrollIntoView();
    pageNumber = number;
    renderPage(page);
  }

  const clampPageNumber = (number) => Math.min(Math.max(1, Math.trunc(number) || 1), pageCount);

  function goToPage(number) {
    showNotice("");
    showPage(clampPageNumber(number)).catch((error) => showNotice(error.message));
  }

  pageInput.onchange = () => goToPage((pageInput.value = clampPageNumber(pageInput.valueAsNumber)));
  for (const field of fields) {
    field.oninput = () => {
      clearTimeout(searchTimer);
      searchTimer = setTimeout(goToPage, SEARCH_DELAY_MS, 1);
    };
  }
  return ({ resetPage = false } = {}) => showPage(resetPage ? 1 : pageNumber);
}

/** Return a row's children: its description and its buttons. Falsy entries are left out. */
export const createRowContent = (lines, buttons) => [
  createElement("div", {}, ...lines.filter(Boolean)),
  createElement("div", { className: "buttons" }, ...buttons.filter(Boolean)),
];
