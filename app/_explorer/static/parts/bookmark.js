// The view that an address of an earlier run asked for, kept until this run's address is opened.

const MINUTES = 10;

export function leaveBookmark() {
  const until = Date.now() + MINUTES * 60_000;
  localStorage.setItem("bookmark", JSON.stringify({ view: location.hash, until }));
}

export function followBookmark() {
  const { view, until } = JSON.parse(localStorage.getItem("bookmark")) ?? {};
  localStorage.removeItem("bookmark");
  if (view && !location.hash && Date.now() < until) history.replaceState(null, "", view);
}
