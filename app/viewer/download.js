// Download of a map as a GeoTIFF, directly or through a job.
import { buildUrl, getJson, postJson, sendRequest } from "./api.js";
import { createElement } from "./dom.js";

// A map that is estimated to take longer becomes a job, which reports progress and survives a reload.
const SYNCHRONOUS_TIMEOUT_SECONDS = 10;
const POLL_INTERVAL_MS = 1000;
const OBJECT_URL_LIFETIME_MS = 60_000;
const JOB_STORAGE_KEY = "job";

/** Save the map of `request` within `bounds`. `onProgress` receives messages, and `signal` cancels the download. */
export async function downloadMap(request, bounds, onProgress, signal) {
  const url = buildUrl("map", { ...request, bbox: formatBbox(bounds) });
  const { species = "all", product, stack, variables } = request;
  const fileName = `${species} ${product} ${stack} ${variables.length} variables.tif`.replaceAll(" ", "_");
  onProgress("Computing the GeoTIFF…");
  try {
    await saveFile(url, fileName, { headers: { Prefer: `wait=${SYNCHRONOUS_TIMEOUT_SECONDS}` }, signal });
  } catch (error) {
    if (!error.problem?.job) throw error;
    const { id } = await postJson("jobs", error.problem.job);
    await pollJob({ id, name: fileName }, onProgress, signal);
  }
}

/** Return the argument of a `pollJob` call that a reload interrupted, or null. */
export function loadUnfinishedJob() {
  return JSON.parse(sessionStorage.getItem(JOB_STORAGE_KEY));
}

/** Wait for the job `id`, and save its result as the file `name`. Aborting `signal` deletes the job. */
export async function pollJob({ id, name }, onProgress, signal) {
  sessionStorage.setItem(JOB_STORAGE_KEY, JSON.stringify({ id, name }));
  while (!signal.aborted) {
    const job = await getJob(id);
    if (job.status === "successful") {
      onProgress("Downloading…");
      await saveFile(`v1/jobs/${id}/result`, name, { signal });
      clearUnfinishedJob(id);
      return;
    }
    if (["failed", "dismissed"].includes(job.status)) {
      clearUnfinishedJob(id);
      throw new Error(job.detail ?? "The job was cancelled.");
    }
    onProgress(describeProgress(job));
    await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
  }
  clearUnfinishedJob(id);
  await sendRequest(`v1/jobs/${id}`, { method: "DELETE" });
}

// A restarted server resumes its jobs, so every error other than 404 is treated as temporary.
function getJob(id) {
  return getJson(`jobs/${id}`).catch((error) => ({
    status: error.problem?.status === 404 ? "failed" : "accepted",
    detail: error.message,
  }));
}

function clearUnfinishedJob(id) {
  if (loadUnfinishedJob()?.id === id) sessionStorage.removeItem(JOB_STORAGE_KEY);
}

function describeProgress(job) {
  if (job.status !== "running") return job.detail ?? "Waiting for other jobs…";
  const remainingTime = job.seconds_left ? `, about ${Math.ceil(job.seconds_left / 60)} min left` : "";
  return `Computing the GeoTIFF: ${job.progress}%${remainingTime}`;
}

// Leaflet's bounds can lie in another copy of the world, or span more than one.
function formatBbox(bounds) {
  const width = Math.min(bounds.getEast() - bounds.getWest(), 360);
  const west = width < 360 ? L.Util.wrapNum(bounds.getWest(), [-180, 180]) : -180;
  const edges = [west, Math.max(bounds.getSouth(), -90), west + width, Math.min(bounds.getNorth(), 90)];
  return edges.map((edge) => edge.toFixed(6)).join();
}

async function saveFile(url, fileName, init) {
  const response = await sendRequest(url, init);
  const objectUrl = URL.createObjectURL(await response.blob());
  createElement("a", { href: objectUrl, download: fileName }).click();
  setTimeout(URL.revokeObjectURL, OBJECT_URL_LIFETIME_MS, objectUrl);
}
