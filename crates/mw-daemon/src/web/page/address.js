// What the page shows is in its address, so that a reload, a link and the Back button keep it.

/**
 * @typedef {object} Address Each is empty unless it is set.
 * @property {string} view `timeline`
 * @property {string} show Which jobs, by their state
 * @property {string} find Words that a job must have
 * @property {string} who A conversation
 * @property {string} sort
 * @property {string} span The timeline's length, in seconds
 * @property {string} until Its end, in milliseconds since the epoch
 * @property {string} job The selected job
 * @property {string} workspace The workspace whose merged log is shown
 * @property {string} search In the log
 * @property {string} at The position of a line to show in the whole log
 * @property {string} details Set while they are open
 */

const EMPTY = { view: "", show: "", find: "", who: "", sort: "", span: "", until: "", job: "", workspace: "", search: "", at: "", details: "" };
/** The changes that select nothing. */
export const NOTHING = { job: "", workspace: "", search: "", at: "" };

/** @type {Address} */
export const address = { ...EMPTY };

/** Reads the address. A token in it is moved to this tab's storage. */
export function read() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const token = fields.get("token");
  Object.assign(address, Object.fromEntries(Object.keys(EMPTY).map((key) => [key, fields.get(key) ?? ""])));
  if (!/^j\d{1,15}$/.test(address.job)) address.job = "";
  if (token) {
    sessionStorage.setItem("token", token);
    history.replaceState(null, "", link({}));
  }
}

/** @param {Partial<Address>} changes */
export function link(changes) {
  const fields = Object.entries({ ...address, ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(fields)}`;
}

/** @param {Partial<Address>} changes */
export function go(changes) {
  location.hash = link(changes);
}

/**
 * Like `go`, for small steps that the Back button need not undo.
 * @param {Partial<Address>} changes
 */
export function adjust(changes) {
  Object.assign(address, changes);
  location.replace(link({}));
}
