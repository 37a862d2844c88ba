/** Splits an embedding into two uniform shares, and seals one to the gateway and one to the server. See sealed.proto. */

import { create, toBinary } from "@bufbuild/protobuf";
import { base64Decode, base64Encode } from "@bufbuild/protobuf/wire";
import { Aes128Gcm, CipherSuite, DhkemX25519HkdfSha256, HkdfSha256 } from "@hpke/core";

import { DOMAIN, frame } from "./bytes.js";
import { VeilmatchError } from "./errors.js";
import { Purpose } from "./generated/veilmatch/v1/common_pb.js";
import { SealedSampleSchema, ShareKeySchema, type Terms, TermsSchema } from "./generated/veilmatch/v1/sealed_pb.js";
import { type DecisionKeys, openSigned } from "./signing.js";
import { checkSupport } from "./support.js";
import { preprocess, quantise } from "./vectors.js";

/** The answer to the gateway's `challenge`. Bytes are in base64url. */
export interface Challenge {
  purpose: "enroll" | "verify" | "identify";
  collection_id: string;
  pseudonym: string;
  group_key_id: string;
  nonce: string;
  expires_at: number;
  client_key: string;
  server_key: string;
  mean: string;
  matrix: string;
  model: string;
}

/** What the page asked for, so that it need not trust the gateway to have done as it was asked. */
export interface Expected {
  /**
   * A gateway that passed off an enrolment as a verification could go on to read the sample. So a
   * challenge to enrol is refused unless this is "enroll".
   */
  purpose?: Challenge["purpose"];
  /** `FaceModel.digest`. It is not checked if the collection does not know its own model. */
  model?: string;
}

const PLAIN_MODULUS = 1_099_511_480_321;
const VALUE_BYTES = 5;
const PURPOSES = { enroll: Purpose.ENROLL, verify: Purpose.VERIFY_SUBJECT, identify: Purpose.IDENTIFY };
const suite = new CipherSuite({ kem: new DhkemX25519HkdfSha256(), kdf: new HkdfSha256(), aead: new Aes128Gcm() });

/** Resolves to the text of a sealed sample, which serves one request before the challenge expires. */
export async function seal(
  embedding: ArrayLike<number>,
  challenge: Challenge,
  keys: DecisionKeys | string,
  expected: Expected = {},
): Promise<string> {
  await checkSupport();
  const { terms, clientKey, mean, matrix } = parse(challenge);
  const serverKey = await openSigned(challenge.server_key, ShareKeySchema, keys);
  if (!serverKey) {
    throw new VeilmatchError("KEY_MISMATCH", "the challenge has a key that this deployment's server did not sign");
  }
  if (expected.purpose && expected.purpose !== challenge.purpose) {
    throw new VeilmatchError("RESULT_INVALID", `the challenge is to ${challenge.purpose}, not to ${expected.purpose}`);
  }
  if (challenge.purpose === "enroll" && !expected.purpose) {
    throw new VeilmatchError(
      "RESULT_INVALID",
      'the challenge is to enroll; if you asked for that, pass { purpose: "enroll" }',
    );
  }
  if (expected.model && challenge.model && expected.model !== challenge.model) {
    throw new VeilmatchError("INVALID_INPUT", "the collection holds embeddings of another model than this page's");
  }
  const code = quantise(preprocess(embedding, mean, matrix));
  const pad = code.map(uniform);
  const rest = code.map((value, at) => (value - pad[at] + 2 * PLAIN_MODULUS) % PLAIN_MODULUS);
  const sample = create(SealedSampleSchema, {
    terms,
    clientShare: await sealShare(pad, clientKey, "client", terms),
    serverShare: await sealShare(rest, serverKey.publicKey, "server", terms),
  });
  return base64Encode(toBinary(SealedSampleSchema, sample), "url");
}

/** The terms are made of the challenge's own fields, so the purpose that a page reads there is the one that is sealed. */
function parse(challenge: Challenge): {
  terms: Terms;
  clientKey: Uint8Array;
  mean: Float32Array;
  matrix: Float32Array;
} {
  try {
    const terms = create(TermsSchema, {
      collectionId: base64Decode(challenge.collection_id),
      purpose:
        challenge.purpose === "verify" && challenge.group_key_id ? Purpose.VERIFY_MEMBER : PURPOSES[challenge.purpose],
      pseudonym: base64Decode(challenge.pseudonym),
      keyId: base64Decode(challenge.group_key_id),
      nonce: base64Decode(challenge.nonce),
      expiresAt: BigInt(challenge.expires_at),
    });
    const [mean, matrix] = [challenge.mean, challenge.matrix].map(
      (text) => new Float32Array(base64Decode(text).slice().buffer),
    );
    const clientKey = base64Decode(challenge.client_key);
    const sound =
      Object.hasOwn(PURPOSES, challenge.purpose) && clientKey.length === 32 && matrix.length % mean.length === 0;
    if (sound && mean.every(Number.isFinite) && matrix.every(Number.isFinite))
      return { terms, clientKey, mean, matrix };
  } catch {
    // A field is missing or is not in base64, which gets the same error as one that is unsound.
  }
  throw new VeilmatchError("INVALID_INPUT", "this is not a challenge; pass the gateway's answer, parsed as JSON");
}

/** Exactly uniform below the plain modulus, since a draw past it is made again. */
function uniform(): number {
  for (;;) {
    const value = crypto.getRandomValues(new Uint8Array(VALUE_BYTES)).reduce((sum, byte) => 256 * sum + byte, 0);
    if (value < PLAIN_MODULUS) return value;
  }
}

async function sealShare(values: number[], publicKey: Uint8Array, role: string, terms: Terms): Promise<Uint8Array> {
  const packed = Uint8Array.from(
    { length: VALUE_BYTES * values.length },
    (_, at) => Math.floor(values[Math.floor(at / VALUE_BYTES)] / 256 ** (at % VALUE_BYTES)) % 256,
  );
  const { collectionId, purpose, pseudonym, keyId, nonce, expiresAt } = terms;
  const info = frame(DOMAIN, "share", role, collectionId, purpose, pseudonym, keyId, nonce, expiresAt);
  const { enc, ct } = await suite.seal(
    { recipientPublicKey: await suite.kem.deserializePublicKey(publicKey), info },
    packed,
  );
  return Uint8Array.from([...new Uint8Array(enc), ...new Uint8Array(ct)]);
}
