/** The relying party's check of a signed decision. It needs no network and no secret. */

import { base64url, compactVerify, importJWK, type JWK } from "jose";

import { utf8 } from "./bytes.js";
import { VeilmatchError } from "./errors.js";
import { type DecisionKeys, publicKeys } from "./signing.js";
import { requireCrypto } from "./support.js";

/** The content of `jwks.json`. */
export interface WebKeys {
  keys: readonly JWK[];
}

type Keys = WebKeys | DecisionKeys | string;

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

interface Claims {
  aud: string;
  sub: string;
  nonce: string;
  purpose: "subject" | "group" | "search";
  iat: number;
}

const CLOCK_SKEW_SECONDS = 60;
const NO_MATCH = "no-match:";

/**
 * Resolves only for a genuine, recent match. A genuine non-match rejects with the reason NO_MATCH, and anything else
 * with RESULT_INVALID. Take the pseudonym, in hex, from your own records. It is a subject's, unless `purpose` is "group".
 */
export async function requireMatch(
  token: string,
  keys: Keys,
  question: Question & { pseudonym: string; purpose?: "subject" | "group" },
): Promise<Decision> {
  const { pseudonym, purpose = "subject" } = question;
  if (typeof pseudonym !== "string" || !["subject", "group"].includes(purpose)) {
    throw new VeilmatchError("INVALID_INPUT", 'give a pseudonym in hex, and the purpose "subject" or "group"');
  }
  return check(token, keys, question, purpose, pseudonym.toLowerCase());
}

/** As `requireMatch`, for a search that found someone. */
export function requireIdentity(token: string, keys: Keys, question: Question): Promise<Decision> {
  return check(token, keys, question, "search");
}

async function check(
  token: string,
  keys: Keys,
  { collection, nonce, maxAge = 300 }: Question,
  purpose: Claims["purpose"],
  claimed?: string,
): Promise<Decision> {
  await requireCrypto("Ed25519");
  const claims = await signedClaims(token, await keyHolderKeys(keys));
  const pseudonym = claims.sub.slice(claims.sub.lastIndexOf(":") + 1);
  if (claims.aud.replace(NO_MATCH, "") !== collection) throw invalid("was made for another collection");
  if (claims.purpose !== purpose) throw invalid(`was made for another purpose: "${claims.purpose}", not "${purpose}"`);
  if (purpose !== "search" && pseudonym !== claimed) throw invalid("was made for another subject or group");
  if (claims.nonce !== base64url.encode(typeof nonce === "string" ? utf8(nonce) : nonce))
    throw invalid("was made for another nonce");
  const age = Date.now() / 1000 - claims.iat;
  if (!(age >= -CLOCK_SKEW_SECONDS && age <= maxAge)) {
    throw invalid(`is ${Math.round(age)} seconds old by this clock, and the limit is ${maxAge}`);
  }
  if (claims.aud !== collection) throw new VeilmatchError("NO_MATCH", "the decision is genuine, and it is not a match");
  return { pseudonym, issuedAt: new Date(1000 * claims.iat) };
}

/** The server's key never counts, or its folder alone would open every door. */
async function keyHolderKeys(keys: Keys): Promise<(CryptoKey | Uint8Array)[]> {
  try {
    const given: WebKeys | DecisionKeys = typeof keys === "string" ? JSON.parse(keys) : keys;
    const points =
      "keys" in given ? given.keys.map(({ x = "" }) => x) : publicKeys(given, "keyholder").map(base64url.encode);
    return await Promise.all(points.map((x) => importJWK({ kty: "OKP", crv: "Ed25519", x }, "EdDSA")));
  } catch {
    throw new VeilmatchError("INVALID_INPUT", "the keys must be the content of jwks.json or decision-keys.json");
  }
}

async function signedClaims(token: string, keys: (CryptoKey | Uint8Array)[]): Promise<Claims> {
  if (typeof token !== "string" || !token.includes(".")) {
    throw invalid("is not a JWT; if a gateway of release 0.1 or 0.2 gave it, upgrade the deployment");
  }
  for (const key of keys) {
    const signed = await compactVerify(token.trim(), key, { algorithms: ["EdDSA"] }).catch(() => undefined);
    if (signed) return JSON.parse(new TextDecoder().decode(signed.payload));
  }
  throw invalid("has a signature that does not hold: it was altered, or this deployment's key holder did not sign it");
}

function invalid(fault: string): VeilmatchError {
  return new VeilmatchError("RESULT_INVALID", `the decision ${fault}`);
}
