// The one tooltip.

import { h } from "./dom.js";

const element = document.querySelector("#tip");
const GAP = 14;

export function hideTip() {
  element.hidden = true;
}

/** The attributes that give an element a tooltip, with a line for each of `facts`. */
export function tip(title, facts) {
  const onpointermove = ({ clientX: x, clientY: y }) => {
    const lines = Object.entries(facts).map(([key, text]) => [h("dt", {}, key), h("dd", {}, text)]);
    element.replaceChildren(h("bdi", {}, title), h("dl", {}, lines));
    element.hidden = false;
    const { offsetWidth: width, offsetHeight: height } = element;
    const left = x + GAP + width < window.innerWidth - GAP ? x + GAP : x - GAP - width;
    const top = y + GAP + height < window.innerHeight ? y + GAP : y - GAP - height;
    element.style.translate = `${Math.max(left, 0)}px ${top}px`;
  };
  return { onpointermove, onpointerleave: hideTip };
}
