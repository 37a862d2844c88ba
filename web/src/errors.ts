export type Reason = "INVALID_INPUT" | "KEY_MISMATCH" | "RESULT_INVALID" | "NO_MATCH" | "UNSUPPORTED";

/** Every error that this package throws on purpose. `reason` is stable, and the message is not. */
export class VeilmatchError extends Error {
  override readonly name: string = "VeilmatchError";

  constructor(
    readonly reason: Reason,
    message: string,
  ) {
    super(message);
  }
}
