/** Puts photos into a form, from the camera or from files, as hidden fields with a thumbnail each. */

import { all, one } from "./elements.js";

const LONGEST_SIDE = 1600;
/** @type {Record<string, string>} */
const FAULTS = {
  NotAllowedError: "The camera is blocked. Allow it in the browser's settings for this page, or choose a photo.",
  NotFoundError: "No camera was found. Connect one, or choose a photo.",
  NotReadableError: "Another program is using the camera. Close that, or choose a photo.",
};

/** @param {HTMLElement} section */
export function capture(section) {
  const video = one(HTMLVideoElement, "video", section);
  const status = one(HTMLElement, "[role=status]", section);
  const list = one(HTMLElement, "ul", section);
  const files = one(HTMLInputElement, "[type=file]", section);
  const shutter = one(HTMLElement, "#shutter");
  const other = one(HTMLElement, "#other-camera");
  const form = one(HTMLFormElement, "form:has(.capture)");
  let facingMode = "user";
  /** @type {MediaStream | null} */
  let stream = null;
  /** @type {Promise<void> | undefined} */
  let reading;

  /** @param {string} words */
  function say(words, fault = false) {
    Object.assign(status, { textContent: words, className: fault ? "error" : "hint" });
  }

  function changed() {
    // What the operator vouched for was the photos as they were.
    for (const box of all(HTMLInputElement, "[name=force]")) box.checked = false;
    const count = list.children.length + (files.files?.length ?? 0);
    say(`${count || "No"} photo${count === 1 ? " is" : "s are"} ready.`);
  }

  /**
   * A photo is scaled down here, which also leaves its place and time behind.
   * @param {CanvasImageSource} source
   * @param {number} width
   * @param {number} height
   */
  function add(source, width, height) {
    const scale = Math.min(LONGEST_SIDE / Math.max(width, height), 1);
    const canvas = Object.assign(document.createElement("canvas"), { width: width * scale, height: height * scale });
    const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    context.imageSmoothingQuality = "high";
    context.drawImage(source, 0, 0, canvas.width, canvas.height);
    const item = document.importNode(one(HTMLTemplateElement, "template", section).content, true);
    const address = canvas.toDataURL("image/jpeg", 0.95);
    one(HTMLImageElement, "img", item).src = one(HTMLInputElement, "input", item).value = address;
    if (files.multiple) list.append(item);
    else list.replaceChildren(item);
  }

  async function open() {
    for (const track of stream?.getTracks() ?? []) track.stop();
    try {
      video.srcObject = stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode, width: 1280 } });
      await video.play();
      const cameras = (await navigator.mediaDevices.enumerateDevices()).filter(({ kind }) => kind === "videoinput");
      other.hidden = cameras.length < 2;
      video.classList.toggle("mirrored", facingMode === "user");
      say("Have them look at the camera, and take the photo.");
    } catch (error) {
      video.srcObject = stream = null;
      say((error instanceof Error && FAULTS[error.name]) || "The camera did not start. Choose a photo instead.", true);
    }
    video.hidden = !stream;
    one(HTMLElement, "span", shutter).textContent = stream ? "Take a photo" : "Use the camera";
  }

  /** A file that this browser cannot show, such as HEIC, is sent as it is. */
  async function read() {
    const left = new DataTransfer();
    for (const file of [...(files.files ?? [])]) {
      const bitmap = await createImageBitmap(file).catch(() => undefined);
      if (bitmap) add(bitmap, bitmap.width, bitmap.height);
      else left.items.add(file);
    }
    files.files = left.files;
    changed();
  }

  shutter.onclick = async () => {
    if (stream?.active && video.videoWidth) {
      add(video, video.videoWidth, video.videoHeight);
      changed();
    } else if (!shutter.classList.contains("busy")) {
      shutter.classList.add("busy");
      await open();
      shutter.classList.remove("busy");
    }
  };
  other.onclick = () => {
    facingMode = facingMode === "user" ? "environment" : "user";
    open();
  };
  files.onchange = () => {
    reading = read().finally(() => (reading = undefined));
  };
  section.ondragover = (event) => event.preventDefault();
  section.ondrop = (event) => {
    event.preventDefault();
    files.files = event.dataTransfer?.files ?? null;
    files.dispatchEvent(new Event("change"));
  };
  form.addEventListener("submit", (event) => {
    if (!reading) return;
    event.preventDefault();
    reading.then(() => form.requestSubmit(event.submitter));
  });
  list.onclick = ({ target }) => {
    if (!(target instanceof Element && target.closest("button"))) return;
    target.closest("li")?.remove();
    shutter.focus();
    changed();
  };
}
