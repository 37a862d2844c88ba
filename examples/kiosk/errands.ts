/** What a visitor can ask of the kiosk, and the words for each way in which that can end. */

import type { Lobby, Refusal } from "./lobby.js";

export interface Result {
  outcome: "yes" | "no" | "fault";
  headline: string;
  detail: string;
  /** What could help: another look at the camera, or another name. */
  next?: "retry" | "rename";
}

export interface Errand {
  /** The id of its button. */
  id: string;
  /** The heading under which it asks for a name, if it needs one. */
  asks?: string;
  /** How many good frames it takes. The last is the steadiest. */
  frames: number;
  run(lobby: Lobby, name: string, embeddings: Float64Array[]): Promise<Result>;
}

const yes = (headline: string, detail: string): Result => ({ outcome: "yes", headline, detail });
const no = (headline: string, detail: string, next?: Result["next"]): Result => ({
  outcome: "no",
  headline,
  detail,
  ...(next && { next }),
});
const fault = (headline: string, detail: string): Result => ({ outcome: "fault", headline, detail, next: "retry" });
const welcome = (name: string) => yes(`Welcome, ${name}`, "You are checked in. Have a good day.");

const UNKNOWN = no("We could not recognise you", "Try again in even light, or enrol if you are new here.", "retry");
const TAKEN = no("That name is taken", "Please add an initial, or ask at the desk.", "rename");
const UNAVAILABLE = "Check-in is not available";
const DOWN = fault(UNAVAILABLE, "The service cannot be reached just now. Please try again, or ask at the desk.");
const REFUSALS: Record<string, Result> = {
  UNAVAILABLE: DOWN,
  OVERLOADED: DOWN,
  GATEWAY_REFUSED: DOWN,
  RATE_LIMITED: fault(UNAVAILABLE, "There have been too many attempts. Please wait a while, or ask at the desk."),
  SAMPLES_DIFFER: no("The face changed", "Nobody was enrolled. Please try again, alone and holding still.", "retry"),
  DUPLICATE_FACE: no("This face is enrolled already", "It has another name. Check in by face, or ask at the desk."),
  UNSETTLED: fault("We lost the connection", "You may be enrolled already. Try again, and we will finish it."),
};

/** The gateway's own words are for a developer, so they go to the browser's console. */
export function explain(refusal: Refusal): Result {
  console.warn(refusal.reason, refusal.message);
  return REFUSALS[refusal.reason] ?? fault(UNAVAILABLE, "Something went wrong. Please ask at the desk.");
}

export const ERRANDS: Errand[] = [
  {
    id: "by-face",
    frames: 2,
    async run(lobby, _, [embedding]) {
      const name = await lobby.byFace(embedding);
      return name ? welcome(name) : UNKNOWN;
    },
  },
  {
    id: "by-name",
    asks: "Check in by name",
    frames: 2,
    async run(lobby, typed, [embedding]) {
      const found = await lobby.byName(typed, embedding);
      if (found === "unknown") {
        return no("We do not know that name", "Check its spelling, or enrol if you are new here.", "rename");
      }
      return found === "stranger" ? UNKNOWN : welcome(found.name);
    },
  },
  {
    id: "as-member",
    frames: 2,
    async run(lobby, _, [embedding]) {
      return (await lobby.asMember(embedding)) === "match"
        ? yes("Welcome, member", "You are checked in, and nobody was told which member you are.")
        : no(
            "We did not find you among the members",
            "If you are enrolled but not a member, check in by face or by name. The desk can make you a member.",
            "retry",
          );
    },
  },
  {
    id: "enrol",
    asks: "Enrol your face",
    frames: 3,
    async run(lobby, name, embeddings) {
      return {
        enrolled: yes(`You are enrolled, ${name}`, "From now on you can check in with a glance."),
        already: yes(`You are enrolled already, ${name}`, "There is nothing more to do."),
        taken: TAKEN,
      }[await lobby.enrol(name, embeddings)];
    },
  },
];
