/** The kiosk's screens: a visitor chooses, perhaps types a name, aims at the camera, and gets an answer. */

import { type Camera, CameraError, FaceModel, openCamera, UnusablePhotoError } from "veilmatch/capture";

import { Lobby, Refusal, type Settings } from "./lobby.js";

type Screen = "loading" | "home" | "naming" | "aiming" | "sending" | "result";
type Result = [outcome: "yes" | "no" | "fault", headline: string, detail: string];

interface Errand {
  /** The heading under which it asks for a name, if it needs one. */
  asks?: string;
  /** How many good frames it takes. The last is the steadiest. */
  frames: number;
  run(lobby: Lobby, name: string, embeddings: Float64Array[]): Promise<Result>;
}

const [AIMING_MILLISECONDS, RESULT_MILLISECONDS] = [45_000, 20_000];
const SIGNED = "You are checked in. Have a good day.";
const UNKNOWN: Result = ["no", "We could not recognise you", "Try again in even light, or enrol if you are new here."];
const DOWN = "The service cannot be reached just now. Please try again, or ask at the desk.";
const REFUSALS: Record<string, string> = {
  UNAVAILABLE: DOWN,
  OVERLOADED: DOWN,
  GATEWAY_REFUSED: DOWN,
  RATE_LIMITED: "There have been too many attempts. Please wait a few minutes, or ask at the desk.",
};

const ERRANDS: Record<string, Errand> = {
  "by-face": {
    frames: 2,
    async run(lobby, _, [embedding]) {
      const name = await lobby.byFace(embedding);
      return name ? ["yes", `Welcome, ${name}`, SIGNED] : UNKNOWN;
    },
  },
  "by-name": {
    asks: "Check in by name",
    frames: 2,
    async run(lobby, name, [embedding]) {
      return (await lobby.byName(name, embedding)) === "match" ? ["yes", `Welcome, ${name}`, SIGNED] : UNKNOWN;
    },
  },
  "as-member": {
    frames: 2,
    async run(lobby, _, [embedding]) {
      const member = (await lobby.asMember(embedding)) === "match";
      return member
        ? ["yes", "Welcome, member", "You are checked in, and nobody was told which member you are."]
        : UNKNOWN;
    },
  },
  enrol: {
    asks: "Enrol your face",
    frames: 3,
    async run(lobby, name, embeddings) {
      if (!(await lobby.enrol(name, embeddings))) {
        return [
          "no",
          "That name is taken",
          "Somebody else has enrolled under it. Please add an initial, or ask at the desk.",
        ];
      }
      const detail = await lobby.join(name).then(
        () => "From now on you can check in with a glance.",
        () => "You can check in by name or by face, but we could not add you to the members.",
      );
      return ["yes", `You are enrolled, ${name}`, detail];
    },
  },
};

const element = <Kind extends HTMLElement>(id: string) => document.getElementById(id) as Kind;
/** It is aborted whenever the screen changes, which ends whatever the last screen was waiting for. */
let visit = new AbortController();

function show(screen: Screen, focus?: string): AbortSignal {
  visit.abort();
  visit = new AbortController();
  for (const section of document.querySelectorAll("section")) section.hidden = section.id !== screen;
  document.body.dataset.screen = screen;
  delete document.body.dataset.outcome;
  guide("The camera is off", 0);
  element("traffic").textContent = "Only a sealed sample does.";
  (focus ? element(focus) : element(screen).querySelector("h1"))?.focus();
  return visit.signal;
}

function guide(words: string, done: number): void {
  if (element("guidance").textContent !== words) element("guidance").textContent = words;
  element("progress").style.setProperty("--done", done ? String(done) : "");
}

function sentence(message: string): string {
  return `${message.replace(/(^|; )(.)/g, (_, stop, letter) => `${stop && ". "}${letter.toUpperCase()}`)}.`;
}

function report([outcome, headline, detail]: Result, retry: () => void): AbortSignal {
  element("headline").textContent = headline;
  element("detail").textContent = detail;
  Object.assign(element("retry"), { hidden: outcome === "yes", onclick: retry });
  const signal = show("result");
  document.body.dataset.outcome = outcome;
  return signal;
}

function faultOf(error: unknown): Result {
  const words = sentence(error instanceof Error ? error.message : String(error));
  if (error instanceof CameraError) return ["fault", "We cannot use the camera", words];
  if (error instanceof UnusablePhotoError) return ["fault", "We could not get a clear look", words];
  return ["fault", "Check-in is not available", (error instanceof Refusal && REFUSALS[error.reason]) || words];
}

/** Resolves to the embeddings of enough good frames in a row, the latest first. */
async function aim(model: FaceModel, camera: Camera, frames: number, signal: AbortSignal): Promise<Float64Array[]> {
  const deadline = Date.now() + AIMING_MILLISECONDS;
  let good: Float64Array[] = [];
  while (good.length < frames) {
    try {
      const frame = await camera.frame();
      const { embedding, face } = await model.embed(frame);
      const off = Math.hypot(face.centre[0] - frame.width / 2, face.centre[1] - frame.height / 2);
      if (off > Math.min(frame.width, frame.height) / 4) throw new UnusablePhotoError("move your face into the oval");
      good = [embedding, ...good];
      if (!signal.aborted) guide("Hold still", good.length / frames);
    } catch (error) {
      if (!(error instanceof UnusablePhotoError) || Date.now() > deadline) throw error;
      good = [];
      if (!signal.aborted) guide(sentence(error.message), 0);
    }
    signal.throwIfAborted();
  }
  return good;
}

async function attend(model: FaceModel, lobby: Lobby, errand: Errand, name: string): Promise<void> {
  let signal = show("aiming");
  let result: Result;
  guide("Starting the camera", 0);
  lobby.bytesSent = 0;
  try {
    const camera = await openCamera(element("camera"));
    const embeddings = await aim(model, camera, errand.frames, signal).finally(camera.close);
    signal = show("sending");
    result = await errand.run(lobby, name, embeddings);
  } catch (error) {
    result = faultOf(error);
  }
  if (signal.aborted) return;
  signal = report(result, () => attend(model, lobby, errand, name));
  element("traffic").textContent = `${lobby.bytesSent.toLocaleString("en")} bytes left this page just now.`;
  setTimeout(() => signal.aborted || show("home"), RESULT_MILLISECONDS); // The next visitor should not see this name.
}

async function start(): Promise<void> {
  const settings: Settings = await (await fetch("settings.json")).json();
  const model = await FaceModel.load(settings.model);
  const lobby = new Lobby(settings, model.digest);
  const [form, name] = [element<HTMLFormElement>("form"), element<HTMLInputElement>("name")];
  for (const [id, errand] of Object.entries(ERRANDS)) {
    element(id).onclick = () => {
      if (!errand.asks) return attend(model, lobby, errand, "");
      element("naming-title").textContent = errand.asks;
      form.reset();
      form.onsubmit = (event) => {
        event.preventDefault();
        attend(model, lobby, errand, name.value.trim());
      };
      return show("naming", "name");
    };
  }
  for (const button of document.querySelectorAll<HTMLElement>("button.home")) button.onclick = () => show("home");
  document.onkeydown = ({ key }) => {
    if (key === "Escape" && document.body.dataset.screen !== "sending") show("home");
  };
  show("home");
}

function tick(): void {
  element("clock").textContent = new Date().toLocaleString("en", {
    weekday: "long",
    hour: "numeric",
    minute: "2-digit",
  });
}

tick();
setInterval(tick, 10_000);
start().catch((error) => {
  element("done").hidden = true;
  report(faultOf(error), () => location.reload());
});
