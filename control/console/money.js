// Amounts are decimal strings with up to 12 places, and never pass through a float on their way to the screen.

const PLACES = 12;

/** For an input's `pattern`. */
export const AMOUNT_PATTERN = "[0-9]+(\\.[0-9]{1,12})?";

/**
 * @param {string} amount
 * @returns {bigint} In units of 10⁻¹².
 */
function picos(amount) {
  const [digits, exponent = 0] = amount.toLowerCase().split("e");
  const [whole, fraction = ""] = digits.split(".");
  const shift = PLACES - fraction.length + Number(exponent);
  const scale = 10n ** BigInt(Math.abs(shift));
  return shift < 0 ? BigInt(whole + fraction) / scale : BigInt(whole + fraction) * scale;
}

/**
 * @param {bigint} units Of 10⁻¹².
 * @returns {string}
 */
function decimal(units) {
  const digits = String(units < 0n ? -units : units).padStart(PLACES + 1, "0");
  const text = `${digits.slice(0, -PLACES)}.${digits.slice(-PLACES)}`.replace(/\.?0*$/, "");
  return units < 0n ? `-${text}` : text;
}

/**
 * @param {string[]} amounts
 * @returns {string}
 */
export function sum(amounts) {
  return decimal(amounts.reduce((total, amount) => total + picos(amount), 0n));
}

/**
 * @param {string} amount
 * @returns {boolean}
 */
export function isZero(amount) {
  return picos(amount) === 0n;
}

/**
 * @param {string} amount It may have an exponent, as a JSON number can.
 * @returns {string} Every digit, with at least two places and with commas between thousands.
 */
export function money(amount) {
  const [whole, fraction = ""] = decimal(picos(amount)).split(".");
  return `${whole.replace(/\B(?=(\d{3})+$)/g, ",")}.${fraction.padEnd(2, "0")}`;
}
