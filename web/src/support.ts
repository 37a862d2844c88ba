import { VeilmatchError } from "./errors.js";

const VERSIONS = "Chrome or Edge 137, Firefox 130, Safari 17, or a later version";

/**
 * Rejects with the reason UNSUPPORTED if samples cannot be sealed here, or decisions checked. A page calls it first,
 * to say so before a visitor has stood at the camera.
 */
export function checkSupport(): Promise<void> {
  return requireCrypto("Ed25519", "X25519");
}

export async function requireCrypto(...curves: ("Ed25519" | "X25519")[]): Promise<void> {
  if (globalThis.isSecureContext === false) {
    throw new VeilmatchError(
      "UNSUPPORTED",
      "this page came over plain HTTP, where a browser gives no camera and no cryptography; open it over HTTPS, or on localhost",
    );
  }
  for (const name of curves) {
    try {
      await crypto.subtle.generateKey(name, false, name === "X25519" ? ["deriveBits"] : ["sign"]);
    } catch {
      throw new VeilmatchError("UNSUPPORTED", `this browser lacks ${name}; use ${VERSIONS}`);
    }
  }
}
