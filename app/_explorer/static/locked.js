// The page for an address of an earlier run. It leads to the same view in this one.

import { leaveBookmark } from "./parts/bookmark.js";

const form = document.querySelector("form");

document.documentElement.dataset.theme = localStorage.getItem("theme");
leaveBookmark();
window.addEventListener("hashchange", leaveBookmark);

// Only the token is taken, since through a tunnel the port here is not the one that was printed.
form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const [, token] = form.address.value.trim().match(/^(?:\S+:\d+\/)?([\w-]+)/) ?? [];
  const isRight = token && (await fetch(`/${token}/`, { method: "HEAD" })).ok;
  if (isRight) location.replace(`/${token}/${location.hash}`);
  else document.querySelector("[role=alert]").hidden = false;
});
