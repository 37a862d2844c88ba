import { type DescMessage, fromBinary, type MessageShape } from "@bufbuild/protobuf";
import { base64Decode } from "@bufbuild/protobuf/wire";

import { DOMAIN, frame } from "./bytes.js";
import { VeilmatchError } from "./errors.js";
import { type Signed, SignedSchema } from "./generated/veilmatch/v1/common_pb.js";

/** The content of `decision-keys.json`. Ship it with the page, and never fetch it from the gateway. */
export interface DecisionKeys {
  server: string;
  keyholder: string;
  other_server_keys?: readonly string[];
  other_keyholder_keys?: readonly string[];
}

/** Returns the message, if the server signed it as this type. Its body is not parsed before that is known. */
export async function openSigned<Schema extends DescMessage>(
  text: string,
  schema: Schema,
  keys: DecisionKeys | string,
): Promise<MessageShape<Schema> | undefined> {
  const trusted = publicKeys(keys, "server");
  let signed: Signed;
  try {
    signed = fromBinary(SignedSchema, base64Decode(text));
  } catch {
    return undefined;
  }
  const covered = frame(DOMAIN, schema.typeName, signed.body);
  for (const raw of trusted) {
    const key = await crypto.subtle.importKey("raw", raw.slice(), "Ed25519", false, ["verify"]);
    if (await crypto.subtle.verify("Ed25519", key, signed.signature.slice(), covered)) {
      return fromBinary(schema, signed.body);
    }
  }
  return undefined;
}

export function publicKeys(keys: DecisionKeys | string, role: "server" | "keyholder"): Uint8Array[] {
  try {
    const pinned: DecisionKeys = typeof keys === "string" ? JSON.parse(keys) : keys;
    return [pinned[role], ...(pinned[`other_${role}_keys`] ?? [])].map((key) => base64Decode(key));
  } catch {
    throw new VeilmatchError("INVALID_INPUT", "the keys must be the content of the deployment's decision-keys.json");
  }
}
