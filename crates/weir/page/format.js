// Numbers, times and verdicts in words.

/** @type {Record<Verdict, string>} */
export const VERDICTS = { allow: "allowed", would_drop: "would drop", deny: "denied", reject: "rejected" };

/**
 * Three digits, with a decimal prefix.
 * @param {number} value
 */
export function scaled(value, unit = "") {
  let step = 0;
  for (; value >= 999.5 && step < 5; step++) value /= 1000;
  const digits = step === 0 && value >= 10 ? Math.round(value) : Number(value.toPrecision(value < 1 ? 2 : 3));
  return `${digits} ${["", "k", "M", "G", "T", "P"][step]}${unit}`.trim();
}

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} seconds */
export function span(seconds) {
  if (seconds < 120) return `${Number(seconds.toFixed(3))} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} days`;
}

/**
 * In the browser's time zone, and with the day unless that is today.
 * @param {string | number} time
 */
export function moment(time) {
  const date = new Date(typeof time === "string" ? time.replace(/(\.\d{3})\d*(Z|\+0000)$/, "$1Z") : time);
  const clock = date.toLocaleTimeString("en-GB");
  const day = date.toLocaleDateString("en-GB", { day: "numeric", month: "short" });
  return date.toDateString() === new Date().toDateString() ? clock : `${day} ${clock}`;
}

/** @param {string} path */
export const fileName = (path) => path.slice(path.lastIndexOf("/") + 1);

/** @param {{file: string | null, line: number | null}} where */
export const place = ({ file, line }) => (file && line ? `${fileName(file)}:${line}` : "");

/**
 * As a policy writes it.
 * @param {Ends} ends
 */
export function service({ proto = "", dest_port }) {
  return dest_port === undefined ? proto.toLowerCase() : `${proto.toLowerCase()}/${dest_port}`;
}

/** @param {Known} known @param {"client" | "server"} end */
export const nameOf = (known, end) => (known[`${end}_dhcp`] ?? known[`${end}_lldp`] ?? known[`${end}_dns`])?.[0];

/** @param {number[]} values */
export const sum = (values) => values.reduce((total, value) => total + value, 0);

/** @param {string} text */
export const words = (text) => text.toLowerCase().split(/\s+/).filter(Boolean);
