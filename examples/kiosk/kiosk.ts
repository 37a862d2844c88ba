/** The kiosk's screens: a visitor chooses, perhaps types a name, aims at the camera, and gets an answer. */

import { checkSupport, VeilmatchError } from "veilmatch";
import { type Camera, CameraError, FaceModel, openCamera, UnusablePhotoError } from "veilmatch/capture";

import { ERRANDS, type Errand, explain, type Result } from "./errands.js";
import { Lobby, Refusal, type Settings } from "./lobby.js";

type Screen = "loading" | "home" | "naming" | "aiming" | "sending" | "result";

interface Kiosk {
  model: FaceModel;
  lobby: Lobby;
  /** The text of settings.json, as it was when the page was loaded. */
  settings: string;
}

const [AIMING_MILLISECONDS, IDLE_MILLISECONDS, SETTINGS_MILLISECONDS] = [45_000, 20_000, 3_000];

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
  if (screen !== "naming") element<HTMLFormElement>("form").reset();
  if (screen !== "result") for (const id of ["headline", "detail"]) element(id).textContent = "";
  (focus ? element(focus) : element(screen).querySelector("h1"))?.focus();
  return visit.signal;
}

/** Goes home once nobody has touched a key or the screen for a while, so that the next visitor sees no name. */
function leaveWhenIdle(signal: AbortSignal): void {
  let timer: ReturnType<typeof setTimeout>;
  const wait = () => {
    clearTimeout(timer);
    timer = setTimeout(() => signal.aborted || show("home"), IDLE_MILLISECONDS);
  };
  for (const type of ["input", "keydown", "pointerdown"]) document.addEventListener(type, wait, { signal });
  wait();
}

function guide(words: string, done: number): void {
  if (element("guidance").textContent !== words) element("guidance").textContent = words;
  element("progress").style.setProperty("--done", done ? String(done) : "");
}

function sentence(message: string): string {
  return `${message.replace(/(^|; )(.)/g, (_, stop, letter) => `${stop && ". "}${letter.toUpperCase()}`)}.`;
}

function report({ outcome, headline, detail, next }: Result, retry: () => void): AbortSignal {
  element("headline").textContent = headline;
  element("detail").textContent = detail;
  const textContent = next === "rename" ? "Change the name" : "Try again";
  Object.assign(element("retry"), { hidden: !next, textContent, onclick: retry });
  const signal = show("result");
  document.body.dataset.outcome = outcome;
  return signal;
}

function faultOf(error: unknown): Result {
  const detail = sentence(error instanceof Error ? error.message : String(error));
  const fault = (headline: string): Result => ({ outcome: "fault", headline, detail, next: "retry" });
  if (error instanceof Refusal) return explain(error);
  if (error instanceof CameraError) return fault("We cannot use the camera");
  if (error instanceof UnusablePhotoError) return fault("We could not get a clear look");
  if (error instanceof VeilmatchError && error.reason === "UNSUPPORTED") {
    return { outcome: "fault", headline: "Check-in cannot run here", detail };
  }
  return fault("Check-in is not available");
}

async function readSettings(): Promise<string> {
  const response = await fetch("settings.json", { signal: AbortSignal.timeout(SETTINGS_MILLISECONDS) }).catch(() => {});
  if (!response?.ok) throw new Refusal("UNAVAILABLE", "the settings cannot be fetched");
  return response.text();
}

/**
 * Services that were started afresh have other keys and another address, which only a new page may call. So the page
 * then loads itself again, and takes the errand up.
 */
async function reloadIfStale({ settings }: Kiosk, errand: Errand): Promise<boolean> {
  if ((await readSettings().catch(() => settings)) === settings) return false;
  location.hash = errand.id;
  location.reload();
  return true;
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

async function attend(kiosk: Kiosk, errand: Errand, name: string): Promise<void> {
  const { model, lobby } = kiosk;
  let signal = show("aiming");
  let result: Result;
  guide("Starting the camera", 0);
  if ((await reloadIfStale(kiosk, errand)) || signal.aborted) return;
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
  leaveWhenIdle(report(result, () => (result.next === "rename" ? begin : attend)(kiosk, errand, name)));
  element("traffic").textContent = `${lobby.bytesSent.toLocaleString("en")} bytes left this page just now.`;
}

async function begin(kiosk: Kiosk, errand: Errand, typed = ""): Promise<void> {
  if (!errand.asks) return attend(kiosk, errand, "");
  const name = element<HTMLInputElement>("name");
  element("naming-title").textContent = errand.asks;
  element("form").onsubmit = (event) => {
    event.preventDefault();
    attend(kiosk, errand, name.value.trim().replace(/\s+/g, " "));
  };
  name.value = typed;
  leaveWhenIdle(show("naming", "name"));
  await reloadIfStale(kiosk, errand);
}

async function start(): Promise<void> {
  await checkSupport();
  const text = await readSettings();
  const settings: Settings = JSON.parse(text);
  const model = await FaceModel.load(settings.model);
  const kiosk = { model, lobby: new Lobby(settings, model.digest), settings: text };
  for (const errand of ERRANDS) element(errand.id).onclick = () => begin(kiosk, errand);
  for (const button of document.querySelectorAll<HTMLElement>("button.home")) button.onclick = () => show("home");
  document.onkeydown = ({ key }) => {
    if (key === "Escape" && document.body.dataset.screen !== "sending") show("home");
  };
  const interrupted = ERRANDS.find(({ id }) => location.hash === `#${id}`);
  history.replaceState(null, "", location.pathname);
  if (interrupted) begin(kiosk, interrupted);
  else show("home");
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
