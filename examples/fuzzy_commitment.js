// A scheme in another language, for `veilmatch audit`:
//
//     veilmatch audit --program "node examples/fuzzy_commitment.js"
//
// It is a fuzzy commitment (Juels and Wattenberg, 1999) with a repetition code. A template is bytes, a probe is
// protected otherwise than a template, and the matcher says only yes or no. The audit links it without any key.

const { createHash } = require("node:crypto");
const { createInterface } = require("node:readline");

const SECRET_BITS = 16;
const BITS = 48 * SECRET_BITS;
let directions;

const digest = (data, outputLength) => createHash("shake256", { outputLength }).update(data).digest();
const bitAt = (bytes, index) => (bytes[index >> 3] >> (7 - (index & 7))) & 1;

function pack(count, bit) {
  const bytes = Buffer.alloc(count / 8);
  for (let index = 0; index < count; index++) bytes[index >> 3] |= bit(index) << (7 - (index & 7));
  return bytes;
}

// The signs of the vector along public directions.
function binarise(vector) {
  return pack(BITS, (index) => {
    let sum = 0;
    for (let at = 0; at < vector.length; at++) sum += vector[at] * directions[index * vector.length + at];
    return sum > 0;
  });
}

function commit(vector, key) {
  const secret = digest(key, SECRET_BITS / 8);
  const bits = binarise(vector);
  const offset = pack(BITS, (index) => bitAt(bits, index) ^ bitAt(secret, index % SECRET_BITS));
  return Buffer.concat([offset, digest(secret, 16)]);
}

// Takes the probe's bits off the offset, and decodes the secret by majority.
function opens(template, probe) {
  const votes = new Array(SECRET_BITS).fill(0);
  for (let index = 0; index < BITS; index++) votes[index % SECRET_BITS] += bitAt(template, index) ^ bitAt(probe, index);
  const secret = pack(SECRET_BITS, (index) => 2 * votes[index] > BITS / SECRET_BITS);
  return digest(secret, 16).equals(template.subarray(BITS / 8));
}

const fromHex = (text) => Buffer.from(text, "hex");
const answers = {
  describe({ dimension }) {
    directions = new Int8Array(digest("public directions", BITS * dimension));
    return { name: "fuzzy-commitment", answers: ["encode_probes", "compare"] };
  },
  encode: ({ vectors, key }) => ({ templates: vectors.map((each) => commit(each, key).toString("hex")) }),
  encode_probes: ({ vectors }) => ({ templates: vectors.map((each) => binarise(each).toString("hex")) }),
  compare({ templates, probes }) {
    const presented = probes.map(fromHex);
    return { scores: templates.map(fromHex).map((template) => presented.map((probe) => opens(template, probe))) };
  },
};

createInterface({ input: process.stdin }).on("line", (line) => {
  const message = JSON.parse(line);
  console.log(JSON.stringify(answers[message.request](message)));
});
