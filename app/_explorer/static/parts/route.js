// A view's whole state is in the address: #unit?layer=c&unit=17

export function current() {
  const [, view, query] = location.hash.match(/^#?([^?]*)\??(.*)/s);
  return { view, params: Object.fromEntries(new URLSearchParams(query)) };
}

export function link(view, params) {
  const given = Object.entries(params).filter(([, value]) => value != null);
  return `#${view}?${new URLSearchParams(given)}`;
}

/** To the address that is shown, this draws the view again. */
export function go(address) {
  if (address === location.hash) window.dispatchEvent(new Event("hashchange"));
  else location.hash = address;
}
