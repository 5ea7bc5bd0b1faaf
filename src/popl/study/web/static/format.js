// Number and text formatting.

export const formatPercent = (fraction) =>
  fraction > 0.99 ? ">99%" : fraction < 0.01 ? "<1%" : `${Math.round(100 * fraction)}%`;

export const formatCount = (count, singular, plural = `${singular}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? singular : plural}`;

export function truncateText(text, maxLength) {
  const characters = [...text];
  return characters.length > maxLength ? `${characters.slice(0, maxLength - 1).join("")}…` : text;
}
