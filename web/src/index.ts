/** What a device needs of veilmatch: sealing a sample, and checking a signed decision. It makes no request. */

export { type Decision, type Question, requireIdentity, requireMatch, type WebKeys } from "./decisions.js";
export { type Reason, VeilmatchError } from "./errors.js";
export { type Challenge, type Expected, seal } from "./seal.js";
export type { DecisionKeys } from "./signing.js";
export { checkSupport } from "./support.js";
