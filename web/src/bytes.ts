export type Bytes = Uint8Array<ArrayBuffer>;

export const DOMAIN = "veilmatch/v1";

/** Joins parts so that no two different lists give the same bytes. Numbers are written in decimal. */
export function frame(...parts: (Uint8Array | string | number | bigint)[]): Bytes {
  const encoded = parts.map((part) => (part instanceof Uint8Array ? part : utf8(String(part))));
  const framed = new Uint8Array(encoded.reduce((total, part) => total + 4 + part.length, 0));
  let at = 0;
  for (const part of encoded) {
    new DataView(framed.buffer).setUint32(at, part.length);
    framed.set(part, at + 4);
    at += 4 + part.length;
  }
  return framed;
}

export function utf8(text: string): Bytes {
  return new TextEncoder().encode(text);
}

export function hex(bytes: Uint8Array): string {
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
