"use strict";
// The what-if simulator. Users' texts enter the page only through textContent and value.
// A product has a name and a setting for each attribute: a number if the attribute has `values`, or else a level index.
const market = JSON.parse(document.getElementById("market-data").textContent);
const { attributes, interactions, noneUtilities, absentPairs } = market;
const PERSON_COUNT = attributes[0].utilities[0].length;
const MAX_PRODUCT_COUNT = 20;
const COLOUR_COUNT = 8;
const [form, productList, addButton, noneCheckbox] = ["market", "products", "add", "none"].map((id) =>
  document.getElementById(id),
);
let products = [];
let createdCount = 0;

// The [level index, weight] pairs that interpolate a setting linearly.
function computeLevelWeights({ values }, setting) {
  if (!values) return [[setting, 1]];
  const upper = Math.max(1, values.findIndex((value) => value >= setting));
  const fraction = (setting - values[upper - 1]) / (values[upper] - values[upper - 1]);
  return [[upper - 1, 1 - fraction], [upper, fraction]].filter(([, weight]) => weight > 0);
}

function computeUtilities(levelWeights) {
  const totals = new Float64Array(PERSON_COUNT);
  const addUtilities = (utilities, weight) => utilities.forEach((value, person) => (totals[person] += weight * value));
  attributes.forEach(({ utilities }, index) => {
    for (const [level, weight] of levelWeights[index]) addUtilities(utilities[level], weight);
  });
  for (const { attributes: [first, second], utilities } of interactions) {
    for (const [firstLevel, firstWeight] of levelWeights[first]) {
      for (const [secondLevel, secondWeight] of levelWeights[second]) {
        addUtilities(utilities[firstLevel][secondLevel], firstWeight * secondWeight);
      }
    }
  }
  return totals;
}

// The mean over people of softmax(utilities), for utilities[alternative][person].
function computeShares(utilities) {
  const shares = utilities.map(() => 0);
  for (let person = 0; person < PERSON_COUNT; person++) {
    const maximum = Math.max(...utilities.map((row) => row[person]));
    const odds = utilities.map((row) => Math.exp(row[person] - maximum));
    const total = odds.reduce((sum, value) => sum + value);
    odds.forEach((value, index) => (shares[index] += value / total / PERSON_COUNT));
  }
  return shares;
}

function describeAbsentPair(levelWeights) {
  const hasLevel = ([index, level]) => levelWeights[index].some(([other, weight]) => other === level && weight >= 0.5);
  const pair = absentPairs.find((pair) => pair.every(hasLevel));
  const labels = pair?.map(([index, level]) => `${attributes[index].name} ${attributes[index].labels[level]}`);
  return pair ? `The survey never showed ${labels.join(" with ")}, so this share is an extrapolation.` : "";
}

function appendElement(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function renderShares() {
  const levelWeights = products.map(({ settings }) =>
    attributes.map((attribute, index) => computeLevelWeights(attribute, settings[index])),
  );
  const hasNone = noneCheckbox?.checked;
  const shares = computeShares([...levelWeights.map(computeUtilities), ...(hasNone ? [noneUtilities] : [])]);
  const body = document.querySelector("#shares tbody");
  body.replaceChildren();
  const sentences = shares.map((share, index) => {
    const { name, colour, card } = products[index] ?? { name: "None of these", colour: "plain" };
    const percentage = `${(100 * share).toFixed(1)}%`;
    const row = appendElement(body, "tr", { className: colour });
    appendElement(row, "td", { textContent: name, dir: "auto" });
    appendElement(appendElement(row, "td", { className: "plot" }), "div", { className: "bar" }).style.width = percentage;
    appendElement(row, "td", { textContent: percentage });
    const warning = card ? describeAbsentPair(levelWeights[index]) : "";
    if (card) {
      card.ariaLabel = name;
      card.querySelector(".share").textContent = percentage;
      card.querySelector(".warning").textContent = warning;
      Object.assign(card.querySelector("button"), { ariaLabel: `Remove ${name}`, disabled: products.length === 1 });
    }
    return `${name}: ${percentage}. ${warning}`;
  });
  addButton.disabled = products.length === MAX_PRODUCT_COUNT;
  return sentences.join(" ");
}

function announceShares(prefix = "") {
  document.getElementById("announcement").textContent = prefix + renderShares();
}

function appendSelect(label, { labels }, settings, index) {
  const select = appendElement(label, "select");
  labels.forEach((textContent) => appendElement(select, "option", { textContent }));
  select.selectedIndex = settings[index];
  select.oninput = () => (settings[index] = select.selectedIndex);
}

// Only the tested range is simulated. An entry outside it, or an empty one, is replaced when it is committed.
function appendNumberInput(label, { values, labels }, settings, index) {
  const [min, max] = [values[0], values.at(-1)];
  appendElement(label.firstChild, "small", { textContent: ` ${labels[0]} to ${labels.at(-1)}` });
  const input = appendElement(label, "input", { type: "number", step: "any", min, max, value: settings[index] });
  input.oninput = () => {
    if (!Number.isNaN(input.valueAsNumber)) settings[index] = Math.min(Math.max(input.valueAsNumber, min), max);
  };
  input.onchange = () => (input.value = settings[index]);
  input.onkeydown = (event) => {
    if (event.key !== "ArrowUp" && event.key !== "ArrowDown") return;
    event.preventDefault();
    const [above, below] = [(value) => value > settings[index], (value) => value < settings[index]];
    input.value = settings[index] = event.key === "ArrowUp" ? values.find(above) ?? max : values.findLast(below) ?? min;
    announceShares();
  };
}

function addProduct(settings) {
  const defaultName = `Product ${createdCount < 26 ? String.fromCharCode(65 + createdCount) : createdCount + 1}`;
  const colour = `c${1 + (createdCount++ % COLOUR_COUNT)}`;
  const card = appendElement(productList, "div", { className: `card ${colour}`, role: "group" });
  const product = { name: defaultName, settings, colour, card };
  const header = appendElement(card, "div", { className: "product-header" });
  const nameInput = appendElement(header, "input", { value: defaultName, ariaLabel: "Name", maxLength: 80, dir: "auto" });
  nameInput.oninput = () => (product.name = nameInput.value.trim() || defaultName);
  appendElement(header, "span", { className: "share" });
  attributes.forEach((attribute, index) => {
    const label = appendElement(card, "label");
    appendElement(label, "span", { textContent: attribute.name, dir: "auto" });
    (attribute.values ? appendNumberInput : appendSelect)(label, attribute, settings, index);
  });
  appendElement(card, "p", { className: "note warning" });
  appendElement(card, "button", { type: "button", textContent: "Remove" }).onclick = () => {
    products = products.filter((other) => other !== product);
    card.remove();
    announceShares(`${product.name} is removed. `);
    addButton.focus();
  };
  products.push(product);
  return nameInput;
}

function restoreExample() {
  [products, createdCount] = [[], 0];
  productList.replaceChildren();
  if (noneCheckbox) noneCheckbox.checked = true;
  for (const levels of market.products) addProduct(levels.map((level, i) => attributes[i].values?.[level] ?? level));
}

addButton.onclick = () => {
  const nameInput = addProduct([...products.at(-1).settings]);
  announceShares();
  nameInput.focus();
  nameInput.select();
};
document.getElementById("restore").onclick = () => {
  restoreExample();
  announceShares();
};
// Shares follow each keystroke, and are announced only when an edit is committed.
form.oninput = renderShares;
form.onchange = () => announceShares();
form.onsubmit = (event) => event.preventDefault();
restoreExample();
renderShares();
form.hidden = false;
