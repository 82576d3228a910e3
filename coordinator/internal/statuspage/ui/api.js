/**
 * @typedef {{source: string, time: string, fact: string}} Evidence
 * @typedef {{reason: string, expected: boolean, time: string, exitCode?: number, signal?: number, cause?: string,
 *   runnerReason?: string, inferred?: boolean, evidence: Evidence[]}} Verdict
 * @typedef {{id: string, kind: string, subject: string, command?: string, jobId?: string, verdict: Verdict}} Ending
 * @typedef {{idle: number, used: number, waiting: number, starting: number, vacant: number, sandbox?: string,
 *   sandboxCause?: string, problem?: string, note?: string}} Pool
 * @typedef {{id: number, image: string, prewarmingPoolSize: number, maxPoolSize?: number, memoryLimit: number,
 *   processLimit?: number, diskLimit?: number, networkAccess: boolean, pool?: Pool}} Environment
 * @typedef {{id: string, name: string, status: string, draining: boolean, linked: boolean, since?: string,
 *   driverVersion?: string, docker?: string, sandbox?: string, ociRuntime?: string, sandboxCause?: string, problem?: string,
 *   idle: number, used: number, vacant: number}} ClusterNode
 * @typedef {{instance: string, host: string, address: string, version: string, started: string, leader: boolean,
 *   leaving: boolean, links: string[]}} Coordinator
 * @typedef {{version: string, instance: string, ready: boolean, nomad: {reachable: boolean, problem?: string},
 *   executionEnvironments: Environment[] | null, nodes: ClusterNode[] | null, linkProblem?: string,
 *   incomplete?: string, coordinators: Coordinator[], leader?: string, leadProblem?: string}} Status
 * @typedef {{stdout: string, stderr: string, stdoutTruncated?: boolean, stderrTruncated?: boolean, verdict: Verdict,
 *   usage?: {wallMs: number, peakMemoryBytes: number}}} Step
 */

// Not a cookie, which would also go to every other port of this host, a runner's exposed one included.
const tokenKey = "nereus.token";

export const token = {
  get: () => sessionStorage.getItem(tokenKey),
  set: (/** @type {string} */ value) => sessionStorage.setItem(tokenKey, value),
  forget: () => sessionStorage.removeItem(tokenKey),
};

export class Unauthorized extends Error {}

/**
 * @param {string} path
 * @param {RequestInit} request
 */
async function send(path, request = {}) {
  const headers = { Authorization: `Bearer ${token.get() ?? ""}`, "Content-Type": "application/json" };
  const response = await fetch(`api/v1/${path}`, { ...request, headers });
  if (response.status === 401) throw new Unauthorized("The token was refused.");
  if (!response.ok) {
    const refusal = await response.json().catch(() => ({}));
    throw new Error(refusal.message ?? `${response.status} ${response.statusText}`);
  }
  return response;
}

/** @returns {Promise<Status>} */
export const status = async () => (await send("status", { signal: AbortSignal.timeout(10_000) })).json();

/**
 * @param {string} id
 * @returns {Promise<{verdict?: Verdict, timeline: Evidence[] | null}>}
 */
export const lookup = async (id) => (await send(`lookup/${encodeURIComponent(id)}`)).json();

/**
 * @param {number} executionEnvironmentId
 * @param {{command: string, stdin: string, timeLimit: number}} step
 * @returns {Promise<Step>}
 */
export async function run(executionEnvironmentId, step) {
  const response = await send("run", { method: "POST", body: JSON.stringify({ executionEnvironmentId, steps: [step] }) });
  return (await response.json()).steps[0];
}

/**
 * Follows the verdicts after an event, in batches as they arrive. EventSource could not send the token.
 * @param {string} after
 * @returns {AsyncGenerator<Ending[]>}
 */
export async function* endings(after) {
  const { body } = await send(`events?after=${encodeURIComponent(after)}`);
  if (!body) return;
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop() ?? "";
    yield lines.filter((line) => line.startsWith("data:")).map((line) => JSON.parse(line.slice("data:".length)));
  }
}

/**
 * A verdict in a word or two, such as "exited 137".
 * @param {Verdict} verdict
 */
export function headline({ reason, exitCode, signal, runnerReason }) {
  const detail = { exited: exitCode, failed: exitCode, signaled: signal, runner_ended: runnerReason }[reason];
  return detail === undefined ? reason : `${reason} ${detail}`;
}
