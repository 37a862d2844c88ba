/** The relying party's check of a signed decision. It needs no network and no secret. */

import { hex, utf8 } from "./bytes.js";
import { VeilmatchError } from "./errors.js";
import { DecisionSchema, Purpose } from "./generated/veilmatch/v1/common_pb.js";
import { type DecisionKeys, openSigned } from "./signing.js";

export interface Question {
  collection: string;
  /** Draw it yourself for each attempt, and accept it once. */
  nonce: string | Uint8Array;
  /** In seconds. It is 300 unless given. */
  maxAge?: number;
}

export interface Decision {
  /** In hex: the claimed subject or group or, of a search, the best subject. */
  pseudonym: string;
  issuedAt: Date;
}

const CLOCK_SKEW_SECONDS = 60;
const PURPOSES = { subject: Purpose.VERIFY_SUBJECT, group: Purpose.VERIFY_MEMBER };

/**
 * Resolves only for a genuine, recent match. A genuine non-match rejects with the reason NO_MATCH, and anything else
 * with RESULT_INVALID. Take the pseudonym, in hex, from your own records.
 */
export function requireMatch(
  token: string,
  keys: DecisionKeys | string,
  question: Question & { pseudonym: string; purpose: "subject" | "group" },
): Promise<Decision> {
  return check(token, keys, question, PURPOSES[question.purpose], question.pseudonym);
}

/** As `requireMatch`, for a search that found someone. */
export function requireIdentity(token: string, keys: DecisionKeys | string, question: Question): Promise<Decision> {
  return check(token, keys, question, Purpose.IDENTIFY, "");
}

async function check(
  token: string,
  keys: DecisionKeys | string,
  { collection, nonce, maxAge = 300 }: Question,
  purpose: Purpose,
  pseudonym: string,
): Promise<Decision> {
  const decision = await openSigned(token, DecisionSchema, keys, ["server", "keyholder"]);
  if (!decision?.claim) throw invalid("has a signature that does not hold: it was altered, or is another deployment's");
  const { claim } = decision;
  if (claim.collection !== collection) throw invalid("was made for another collection");
  if (claim.purpose !== purpose) throw invalid("was made for another purpose");
  if (hex(claim.pseudonym) !== pseudonym.toLowerCase()) throw invalid("was made for another subject or group");
  if (hex(claim.nonce) !== hex(typeof nonce === "string" ? utf8(nonce) : nonce))
    throw invalid("was made for another nonce");
  const age = Date.now() / 1000 - Number(decision.issuedAt);
  if (!(age >= -CLOCK_SKEW_SECONDS && age <= maxAge)) {
    throw invalid(`is ${Math.round(age)} seconds old by this clock, and the limit is ${maxAge}`);
  }
  if (!decision.accepted) throw new VeilmatchError("NO_MATCH", "the decision is genuine, and it is not a match");
  return {
    pseudonym: hex((decision.candidates[0] ?? claim).pseudonym),
    issuedAt: new Date(1000 * Number(decision.issuedAt)),
  };
}

function invalid(fault: string): VeilmatchError {
  return new VeilmatchError("RESULT_INVALID", `the decision ${fault}`);
}
