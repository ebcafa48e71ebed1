// Numbers, times and the API's words, as people read them.

/** Stands for a value that there is none of. */
export const NONE = "–";

const WHOLE = new Intl.NumberFormat("en-US");
const SHORT = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });

/**
 * @param {number | null | undefined} value
 * @returns {string}
 */
export function count(value) {
  return value == null ? NONE : WHOLE.format(value);
}

/**
 * @param {number} value
 * @returns {string} To three digits, such as `1.25M`.
 */
export function short(value) {
  return SHORT.format(value);
}

/**
 * @param {number} value
 * @param {string} one
 * @param {string} [many]
 * @returns {string}
 */
export function counted(value, one, many = `${one}s`) {
  return `${count(value)} ${value === 1 ? one : many}`;
}

/**
 * @param {number} part
 * @param {number} whole
 * @returns {string}
 */
export function percent(part, whole) {
  if (!whole) return NONE;
  const rounded = Math.round((100 * part) / whole);
  return part > 0 && rounded === 0 ? "<1%" : `${rounded}%`;
}

/**
 * @param {number | null | undefined} ms
 * @returns {string}
 */
export function duration(ms) {
  if (ms == null) return NONE;
  const [value, unit] = ms < 999.5 ? [ms, "ms"] : ms < 120_000 ? [ms / 1000, "s"] : [ms / 60_000, "min"];
  return `${Number(value.toPrecision(3))}\u00a0${unit}`;
}

/**
 * In UTC, as the books and the CLI are.
 * @param {string | null | undefined} timestamp
 * @returns {string}
 */
export function instant(timestamp) {
  return timestamp ? `${timestamp.slice(0, 10)} ${timestamp.slice(11, 19)}` : NONE;
}

/**
 * @param {string} word Such as `client_left`.
 * @returns {string} Such as `Client left`.
 */
export function label(word) {
  return word[0].toUpperCase() + word.slice(1).replaceAll("_", " ");
}

/**
 * @param {string} message As the API words one. A field's name at its start stays as it is.
 * @returns {string}
 */
export function sentence(message) {
  const text = message.replace(/^[a-z]+(?=[ ,])/, label);
  return /[.!?]$/.test(text) ? text : `${text}.`;
}
