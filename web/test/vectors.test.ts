/** The package against vectors.json, which the Python tests are held to as well. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { fromBinary } from "@bufbuild/protobuf";
import { Aes128Gcm, CipherSuite, DhkemX25519HkdfSha256, HkdfSha256 } from "@hpke/core";
import { type Challenge, requireIdentity, requireMatch, seal } from "veilmatch";

import { SealedSampleSchema } from "../dist/generated/veilmatch/v1/sealed_pb.js";

const vectors = JSON.parse(readFileSync("test/vectors.json", "utf8"));
const { keys, jwks, samples, decisions } = vectors;
const [{ embedding, challenge }] = samples;
const PLAIN_MODULUS = 1_099_511_480_321;
const suite = new CipherSuite({ kem: new DhkemX25519HkdfSha256(), kdf: new HkdfSha256(), aead: new Aes128Gcm() });
const stranger = Buffer.from(keys.keyholder, "base64url").toString("base64url");

async function open(share: Uint8Array, role: string, info: string): Promise<number[]> {
  const recipientKey = await suite.kem.deserializePrivateKey(Buffer.from(vectors.private_keys[role], "hex"));
  const options = { recipientKey, enc: share.slice(0, 32), info: Buffer.from(info, "hex") };
  const packed = Buffer.from(await suite.open(options, share.slice(32)));
  return Array.from({ length: packed.length / 5 }, (_, at) => packed.readUIntLE(5 * at, 5));
}

for (const sample of samples) {
  test(`the shares add up to the code: ${sample.name}`, async () => {
    const texts = [
      await seal(sample.embedding, sample.challenge, keys, { purpose: sample.challenge.purpose }),
      sample.sealed_by_python,
    ];
    const [ours, theirs] = texts.map((text) => fromBinary(SealedSampleSchema, Buffer.from(text, "base64url")));
    assert.deepEqual(ours.terms, theirs.terms);
    for (const { clientShare, serverShare } of [ours, theirs]) {
      const pad = await open(clientShare, "client", sample.info.client);
      const rest = await open(serverShare, "server", sample.info.server);
      assert.deepEqual(
        pad.map((value, at) => ((value + rest[at] + 1000) % PLAIN_MODULUS) - 1000),
        sample.code,
      );
      assert.ok(new Set(pad).size === pad.length && Math.max(...pad) > 2 ** 32);
    }
  });
}

test("it takes the server's key only under the server's signature", async () => {
  const altered = Buffer.from(challenge.server_key, "base64url");
  altered[10] ^= 1;
  for (const server_key of [altered.toString("base64url"), challenge.client_key, decisions.match, ""]) {
    await assert.rejects(seal(embedding, { ...challenge, server_key }, keys), { reason: "KEY_MISMATCH" });
  }
  await assert.rejects(seal(embedding, challenge, { server: stranger, keyholder: keys.server }), {
    reason: "KEY_MISMATCH",
  });
  assert.ok(await seal(embedding, challenge, { ...keys, server: stranger, other_server_keys: [keys.server] }));
  assert.ok(await seal(Float32Array.from(embedding), challenge, JSON.stringify(keys), { purpose: "verify" }));
});

test("it explains what it cannot seal", async () => {
  const cases: [() => Promise<string>, RegExp][] = [
    [() => seal(embedding, challenge, keys, { purpose: "identify" }), /to verify, not to identify/],
    [() => seal(embedding, { ...challenge, purpose: "enroll" }, keys), /pass { purpose: "enroll" }/],
    [() => seal(embedding, challenge, keys, { model: "ff" }), /another model/],
    [() => seal([1, 2], challenge, keys), /2 dimensions/],
    [() => seal([Number.NaN, ...embedding.slice(1)], challenge, keys), /NaN/],
    [
      () =>
        seal(
          embedding.map(() => 0),
          challenge,
          keys,
        ),
      /zero vector/,
    ],
    [() => seal(embedding, { reason: "UNAUTHENTICATED" } as unknown as Challenge, keys), /not a challenge/],
    [() => seal(embedding, { ...challenge, purpose: "toString" }, keys), /not a challenge/],
    [() => seal(embedding, challenge, "decision-keys.json"), /content of/],
  ];
  for (const [call, words] of cases) await assert.rejects(call, words);
});

test("only a genuine, recent match for this question passes", async ({ mock }) => {
  const question = { collection: "staff", nonce: "0123456789abcdef", pseudonym: "0A0B", purpose: "subject" } as const;
  mock.method(Date, "now", () => 1000 * (decisions.issued_at + 100));
  assert.equal((await requireMatch(decisions.match, keys, question)).pseudonym, "0a0b");
  assert.equal((await requireIdentity(decisions.found, keys, question)).pseudonym, "0c0d");
  assert.ok(
    await requireMatch(
      decisions.match,
      { server: keys.server, keyholder: keys.server, other_keyholder_keys: [keys.keyholder] },
      question,
    ),
  );
  await assert.rejects(requireMatch(decisions.no_match, keys, question), { reason: "NO_MATCH" });
  await assert.rejects(requireIdentity(decisions.match, keys, question), /another purpose/);
  const { purpose: _, ...open } = question;
  for (const pinned of [keys, jwks, JSON.stringify(jwks)]) {
    assert.ok(await requireMatch(decisions.match, pinned, open));
    assert.ok(await requireMatch(decisions.member, pinned, { ...open, purpose: "group" }));
    await assert.rejects(requireMatch(decisions.member, pinned, open), /another purpose/);
    await assert.rejects(requireMatch(decisions.found, pinned, { ...open, pseudonym: "0c0d" }), /another purpose/);
    await assert.rejects(requireMatch(decisions.by_the_server, pinned, question), /signature/);
  }
  for (const wrong of ["jwks.json", "{}", '{"keys": [{}]}']) {
    await assert.rejects(requireMatch(decisions.match, wrong, question), { reason: "INVALID_INPUT" });
  }
  for (const change of [
    { collection: "x" },
    { nonce: "x" },
    { pseudonym: "" },
    { purpose: "group" as const },
    { maxAge: 99 },
  ]) {
    await assert.rejects(requireMatch(decisions.match, keys, { ...question, ...change }), { reason: "RESULT_INVALID" });
  }
  for (const token of ["", "é", decisions.match.slice(8), challenge.server_key]) {
    await assert.rejects(requireMatch(token, keys, question), { reason: "RESULT_INVALID" });
  }
  mock.method(Date, "now", () => 1000 * (decisions.issued_at - 61));
  await assert.rejects(requireMatch(decisions.match, keys, question), /seconds old/);
});
