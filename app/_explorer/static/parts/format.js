// Numbers and words as text.

const DIGITS = 4;
const INVISIBLE = /[\p{Cc}\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/gu;
const BLANK = /^[\s\p{Default_Ignorable_Code_Point}]*$/u;
const RIGHT_TO_LEFT =
  /[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}]/u;

export function count(n) {
  return n.toLocaleString("en-GB");
}

export function counted(n, noun) {
  return `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
}

/** Whole numbers are exact, and others have four digits. */
export function number(value) {
  if (typeof value !== "number") return text(value);
  if (Number.isInteger(value) && Math.abs(value) < 1e15) return String(value);
  const size = Math.abs(value);
  if (size < 1e-4 || size >= 1e9) return value.toExponential(DIGITS - 1);
  return size >= 1000 ? value.toFixed(0) : value.toPrecision(DIGITS);
}

/** A fraction with three digits, however small it is. Only 1 is 100%. */
export function percent(fraction) {
  if (fraction == null) return "NULL";
  const shown = fraction && (100 * fraction).toPrecision(3);
  return shown === "100" && fraction < 1 ? ">99.9%" : `${shown}%`;
}

export function bytes(size) {
  const step = Math.min(Math.floor(Math.log10(size || 1) / 3), 4);
  return `${+(size / 1000 ** step).toFixed(1)} ${["B", "kB", "MB", "GB", "TB"][step]}`;
}

/** What has no shape or would reorder its neighbours is spelt out, and so are outer spaces. */
export function text(value) {
  if (value == null) return "NULL";
  const code = (mark) => `\\u${mark.codePointAt(0).toString(16).padStart(4, "0")}`;
  const spelt = (mark) => ({ "\n": "↵", "\t": "⇥" })[mark] ?? code(mark);
  const shown = String(value).replace(INVISIBLE, spelt);
  const marked = BLANK.test(shown) ? shown.replace(/[^ ]/gu, code) : shown;
  return marked.replace(/^ +| +$/g, (spaces) => "␣".repeat(spaces.length)) || "∅";
}

export function clipped(shown, most) {
  const characters = [...shown];
  return characters.length > most ? `${characters.slice(0, most - 1).join("")}…` : shown;
}

/** Punctuation runs the way of its sentence, which turns a bracket to face what it holds. */
export function wordDirection(word, around) {
  return /[\p{L}\p{N}]/u.test(word) ? null : around;
}

/** That of most of the words. The first alone may be a name or a number. */
export function direction(words) {
  const lettered = words.filter((word) => /\p{L}/u.test(word ?? ""));
  const leftward = lettered.filter((word) => RIGHT_TO_LEFT.test(word));
  return leftward.length > lettered.length / 2 ? "rtl" : "ltr";
}
