/** All that the kiosk says to the gateway. Each sample is sealed, and each decision is checked with pinned keys. */

import { type Challenge, type DecisionKeys, requireIdentity, requireMatch, seal, VeilmatchError } from "veilmatch";
import type { ModelSource } from "veilmatch/capture";

type Claim = { subject: string } | { group: string };

/** It comes with the page, and so do the keys. */
export interface Settings {
  gateway: string;
  apiKey: string;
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

  constructor(
    private readonly settings: Settings,
    private readonly model: string,
  ) {}

  /** Resolves to false if the name is somebody else's. Enrolling under it would add this face to theirs. */
  async enrol(subject: string, embeddings: Float64Array[]): Promise<boolean> {
    if ((await this.byName(subject, embeddings[0])) === "stranger") return false;
    const { samples } = await this.sealed("enroll", { subject }, embeddings);
    await this.post("enroll", { subject, samples });
    return true;
  }

  async join(subject: string): Promise<void> {
    await this.post("join", { subject, group: this.settings.group });
  }

  byName(subject: string, embedding: Float64Array) {
    return this.verify({ subject }, embedding);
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
    const challenge = await this.post<Challenge>("challenge", { purpose, ...about });
    const texts = await Promise.all(
      embeddings.map((each) => seal(each, challenge, this.settings.keys, { purpose, model: this.model })),
    );
    const bytes = atob(challenge.pseudonym.replaceAll("-", "+").replaceAll("_", "/"));
    const pseudonym = Array.from(bytes, (byte) => byte.charCodeAt(0).toString(16).padStart(2, "0")).join("");
    return { samples: texts.map((sealed) => ({ sealed })), pseudonym };
  }

  private async post<Answer>(call: string, fields: object): Promise<Answer> {
    const body = JSON.stringify(fields);
    const response = await fetch(`${this.settings.gateway}/v1/collections/${this.settings.collection}/${call}`, {
      method: "POST",
      headers: { Authorization: `Bearer ${this.settings.apiKey}`, "Content-Type": "application/json" },
      body,
      signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS),
    }).catch(() => undefined);
    this.bytesSent += new Blob([body]).size;
    const answer = await response?.json().catch(() => undefined);
    if (!response?.ok || !answer) throw new Refusal(answer?.reason ?? "UNAVAILABLE", answer?.detail ?? "");
    return answer;
  }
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
