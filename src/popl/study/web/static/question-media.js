// The media of a question. Until all of it has loaded, the question can only be skipped.

import { createButton, createElement, createNote, getElement } from "./dom.js";
import { createMediaElement } from "./media.js";

/** Disable the buttons with the class `answer` while any media is loading or has failed. */
export function updateAnswerButtons() {
  const hasState = (state) => getElement("question").querySelector(`.media[data-state=${state}]`) !== null;
  getElement("question").dataset.loading = hasState("loading");
  for (const button of document.querySelectorAll(".answer")) button.disabled = hasState("loading") || hasState("failed");
}

export function createQuestionMedia(media) {
  const container = createElement("div", { className: "media" });
  const autoplay = media.kind === "video" && !matchMedia("(prefers-reduced-motion)").matches;

  function setState(state) {
    container.dataset.state = state;
    updateAnswerButtons();
  }

  function showFailure() {
    const message = `This ${media.kind} could not be loaded, so the question can only be skipped.`;
    const retryButton = createButton("Load again", media.alt, { onclick: loadMedia });
    container.replaceChildren(createElement("p", { role: "alert" }, message), retryButton);
    setState("failed");
  }

  function loadMedia() {
    const element = createMediaElement(media, { autoplay, preload: "auto" });
    element.onerror = showFailure;
    element.onload = () => setState("loaded");
    // A video whose codec the browser lacks can still play its sound, and then has no width.
    element.onloadedmetadata = () => (element.videoWidth === 0 ? showFailure() : setState("loaded"));
    container.replaceChildren(element, createNote("Loading…"));
    setState("loading");
  }

  loadMedia();
  return container;
}
