// Which way words run, in a sentence that may mix scripts.

const RIGHT_TO_LEFT =
  /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]/u;

/** Null for a word without letters. */
function ownDirection(word) {
  if (!/\p{L}/u.test(word ?? "")) return null;
  return RIGHT_TO_LEFT.test(word) ? "rtl" : "ltr";
}

/** That of most of the words, since the first may be a name. In a tie the first decides. */
export function direction(words) {
  const known = words.map(ownDirection).filter(Boolean);
  const lead = 2 * known.filter((dir) => dir === "rtl").length - known.length;
  return lead > 0 ? "rtl" : lead < 0 ? "ltr" : (known[0] ?? "ltr");
}

/** Punctuation runs the way of the words around it, which turns a bracket to face what it holds. */
export function wordDirection(word, around) {
  return /[\p{L}\p{N}]/u.test(word) ? null : around;
}

/**
 * The words as runs of one direction, each {dir, places}. As in Unicode's algorithm, a run against
 * the sentence's direction takes in the punctuation between its words and the numbers after them.
 */
export function runs(words, dir) {
  const dirs = words.map(() => dir);
  let last = null; // the latest word of such a run, unless the run has ended
  words.forEach((word, at) => {
    const own = ownDirection(word) ?? (last != null && /\p{N}/u.test(word ?? "") && dirs[last]);
    if (own === dir) last = null;
    else if (own) {
      dirs.fill(own, last ?? at, at + 1);
      last = at;
    }
  });
  const found = [];
  dirs.forEach((own, at) => {
    if (own !== dirs[at - 1]) found.push({ dir: own, places: [] });
    found.at(-1).places.push(at);
  });
  return found;
}
