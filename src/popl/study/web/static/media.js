// Images, video and audio, on the respondent's and the organiser's pages.

import { createElement } from "./dom.js";

/** Create the element for `{kind, url, alt}`. `properties` apply to a player only. */
export function createMediaElement({ kind, url, alt }, properties) {
  if (kind === "image") return createElement("img", { src: url, alt });
  const videoProperties = kind === "video" ? { muted: true, loop: true, playsInline: true } : {};
  return createElement(kind, { controls: true, ariaLabel: alt, ...videoProperties, ...properties, src: url });
}

/** Create a small image or player beside `label`, or "" without `media`. A player loads nothing until it is started. */
export function createThumbnail({ label, media }) {
  if (!media) return "";
  const isRedundant = media.kind === "image" && media.alt === label;
  const element = createMediaElement({ ...media, alt: isRedundant ? "" : media.alt }, { preload: "none" });
  return Object.assign(element, { className: "thumbnail", loading: "lazy" });
}

function pauseOtherPlayers({ target }) {
  if (target.paused || target.muted) return;
  for (const player of document.querySelectorAll("audio, video")) {
    if (player !== target && !player.muted) player.pause();
  }
}

addEventListener("play", pauseOtherPlayers, { capture: true });
addEventListener("volumechange", pauseOtherPlayers, { capture: true });
