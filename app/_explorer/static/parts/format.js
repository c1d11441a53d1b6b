// Numbers and words as text.

const DIGITS = 4;
const INVISIBLE = /[\p{Cc}\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/gu;
const BLANK = /^[\s\p{Default_Ignorable_Code_Point}]*$/u;

export function count(n) {
  return n.toLocaleString("en-GB");
}

export function counted(n, noun) {
  return `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
}

/** Whole numbers are exact, and others have four digits. */
export function number(value, digits = DIGITS) {
  if (typeof value !== "number") return text(value);
  if (Number.isInteger(value) && Math.abs(value) < 1e15) return String(value);
  const size = Math.abs(value);
  if (size < 1e-4 || size >= 1e9) return value.toExponential(digits - 1);
  return size >= 10 ** (digits - 1) ? value.toFixed(0) : value.toPrecision(digits);
}

/** Two numbers, with as many digits as it takes to tell them apart. */
export function range(low, high) {
  if (low === high) return number(low);
  const needed = Math.ceil(Math.log10(Math.abs(high / (high - low)))) || 0;
  let digits = Math.min(Math.max(DIGITS, needed), 17);
  while (digits < 17 && number(low, digits) === number(high, digits)) digits++;
  return `${number(low, digits)} to ${number(high, digits)}`;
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

/** A word that is missing must not read as the word NULL. */
export function wordText(word) {
  return word == null ? "⟨no word⟩" : text(word);
}
