/** All that the kiosk says to the gateway. Each sample is sealed, and each decision is checked with pinned keys. */

import { type Challenge, type DecisionKeys, requireIdentity, requireMatch, seal, VeilmatchError } from "veilmatch";
import type { ModelSource } from "veilmatch/capture";

type Claim = { subject: string } | { group: string };

/** The settings come with the page, and not from the gateway. */
export interface Settings {
  gateway: string;
  /** This API key may verify and search. */
  checkInKey: string;
  /** This one may enrol, and add people to the group. */
  enrolmentKey: string;
  keys: DecisionKeys;
  model: ModelSource;
  collection: string;
  /** The name of a group of enrolled people in that collection. */
  group: string;
}

/** The gateway's `reason`, or UNAVAILABLE if it gave none. */
export class Refusal extends Error {
  constructor(
    readonly reason: string,
    detail: string,
  ) {
    super(detail);
  }
}

const TIMEOUT_MILLISECONDS = 30_000;

export class Lobby {
  /** The bodies of the requests since this was last set to 0. */
  bytesSent = 0;

  /** The names that this page has sent to be enrolled, without hearing that they have become members. */
  private readonly unsettled = new Set<string>();

  constructor(
    private readonly settings: Settings,
    private readonly model: string,
  ) {}

  /**
   * An enrolment can be repeated after any failure, and then finishes what was begun. It never adds a face to a name
   * that is enrolled, and never makes a member of someone whom the desk enrolled, or took out of the group.
   * The services refuse frames of two people, and a face that has a name already.
   */
  async enrol(subject: string, embeddings: Float64Array[]): Promise<"enrolled" | "already" | "taken"> {
    const known = await this.verify({ subject }, embeddings[0]);
    if (known === "stranger") return "taken";
    if (known === "match" && !this.unsettled.has(subject)) return "already";
    try {
      if (known === "unknown") await this.store(subject, embeddings);
    } catch (error) {
      if (!(error instanceof Refusal && ["SIMILAR_NAME", "NOT_THE_SUBJECT"].includes(error.reason))) throw error;
      return (await this.ownSpelling(subject, embeddings[0])) ? "already" : "taken";
    }
    await this.post("join", { subject, group: this.settings.group }, "enroll").catch(unsure);
    this.unsettled.delete(subject);
    return "enrolled";
  }

  /** Resolves to the name as it was enrolled, which may differ from the typed one in capitals and spaces. */
  async byName(typed: string, embedding: Float64Array): Promise<{ name: string } | "stranger" | "unknown"> {
    const known = await this.verify({ subject: typed }, embedding);
    if (known !== "unknown") return known === "match" ? { name: typed } : known;
    const name = await this.ownSpelling(typed, embedding);
    return name ? { name } : "unknown";
  }

  asMember(embedding: Float64Array) {
    return this.verify({ group: this.settings.group }, embedding);
  }

  /** Resolves to the name, or to nothing for a stranger. */
  async byFace(embedding: Float64Array): Promise<string | undefined> {
    const { collection, keys } = this.settings;
    const nonce = crypto.randomUUID();
    const { samples } = await this.sealed("identify", { nonce }, [embedding]);
    const found = await this.post<{ subjects: string[]; token: string }>("identify", {
      sample: samples[0],
      limit: 1,
    });
    return (await matches(requireIdentity(found.token, keys, { collection, nonce }))) ? found.subjects[0] : undefined;
  }

  /** Resolves to this face's name, if that is the typed one in other capitals or spaces. */
  private async ownSpelling(typed: string, embedding: Float64Array): Promise<string | undefined> {
    const name = await this.byFace(embedding);
    return name && folded(name) === folded(typed) ? name : undefined;
  }

  private async store(subject: string, embeddings: Float64Array[]): Promise<void> {
    const { samples } = await this.sealed("enroll", { subject }, embeddings);
    this.unsettled.add(subject);
    try {
      await this.post("enroll", { subject, samples }, "enroll");
    } catch (error) {
      if (!(error instanceof Refusal && error.reason === "UNAVAILABLE")) {
        this.unsettled.delete(subject);
        throw error;
      }
      // Only the answer may have been lost.
      if ((await this.verify({ subject }, embeddings[0]).catch(unsure)) !== "match") throw error;
    }
  }

  private async verify(claim: Claim, embedding: Float64Array): Promise<"match" | "stranger" | "unknown"> {
    const { collection, keys } = this.settings;
    const nonce = crypto.randomUUID();
    const { samples, pseudonym } = await this.sealed("verify", { ...claim, nonce }, [embedding]);
    try {
      const { token } = await this.post<{ token: string }>("verify", { ...claim, sample: samples[0] });
      const question = { collection, nonce, pseudonym, purpose: "group" in claim ? "group" : "subject" } as const;
      return (await matches(requireMatch(token, keys, question))) ? "match" : "stranger";
    } catch (error) {
      if (error instanceof Refusal && error.reason === "UNKNOWN_SUBJECT") return "unknown";
      throw error;
    }
  }

  /** The kiosk keeps no records, so it takes the pseudonym from the challenge. A door would keep it from enrolment. */
  private async sealed(purpose: Challenge["purpose"], about: object, embeddings: Float64Array[]) {
    const challenge = await this.post<Challenge>("challenge", { purpose, ...about }, purpose);
    const texts = await Promise.all(
      embeddings.map((each) => seal(each, challenge, this.settings.keys, { purpose, model: this.model })),
    );
    const bytes = atob(challenge.pseudonym.replaceAll("-", "+").replaceAll("_", "/"));
    const pseudonym = Array.from(bytes, (byte) => byte.charCodeAt(0).toString(16).padStart(2, "0")).join("");
    return { samples: texts.map((sealed) => ({ sealed })), pseudonym };
  }

  private async post<Answer>(call: string, fields: object, purpose?: Challenge["purpose"]): Promise<Answer> {
    const key = purpose === "enroll" ? this.settings.enrolmentKey : this.settings.checkInKey;
    const body = JSON.stringify(fields);
    const response = await fetch(`${this.settings.gateway}/v1/collections/${this.settings.collection}/${call}`, {
      method: "POST",
      headers: { Authorization: `Bearer ${key}`, "Content-Type": "application/json" },
      body,
      signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS),
    }).catch(() => undefined);
    this.bytesSent += new Blob([body]).size;
    const answer = await response?.json().catch(() => undefined);
    if (!response?.ok || !answer) throw new Refusal(answer?.reason ?? "UNAVAILABLE", answer?.detail ?? "");
    return answer;
  }
}

function unsure(): never {
  throw new Refusal("UNSETTLED", "it is not known whether the enrolment was finished");
}

function folded(name: string): string {
  return name.normalize("NFKC").toLowerCase().replace(/\s/g, "");
}

/** Only a genuine, signed "no" is a non-match. Any other failure stays an error. */
async function matches(check: Promise<unknown>): Promise<boolean> {
  try {
    await check;
    return true;
  } catch (error) {
    if (error instanceof VeilmatchError && error.reason === "NO_MATCH") return false;
    throw error;
  }
}
