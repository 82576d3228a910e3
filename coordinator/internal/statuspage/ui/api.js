/**
 * @typedef {{source: string, time: string, fact: string}} Evidence
 * @typedef {{reason: string, expected: boolean, time: string, exitCode?: number, signal?: number, cause?: string,
 *   runnerReason?: string, inferred?: boolean, evidence: Evidence[] | null}} Verdict
 * @typedef {{id: string, kind: string, subject: string, runnerId?: string, allocationId?: string, jobId?: string, caller?: string,
 *   nodeName?: string, command?: string, verdict: Verdict, afterGap?: boolean}} Ending
 * @typedef {{id: string, state: string, image: string, nodeName: string, jobId: string, executionEnvironmentId?: number,
 *   caller?: string, snapshotId?: string, snapshotPending?: string, snapshotError?: string,
 *   executions?: {id: string, command: string}[]}} Task A runner, or a plain task, which lacks the optional fields.
 * @typedef {{id: string, kind: string, verdict?: Verdict, runners: Task[], tasks: Task[], timeline: Evidence[] | null}} Lookup
 * @typedef {{idle: number, used: number, waiting: number, starting: number, vacant: number, sandbox?: string,
 *   sandboxCause?: string, problem?: string, note?: string}} Pool
 * @typedef {{id: number, image: string, prewarmingPoolSize: number, maxPoolSize?: number, memoryLimit: number,
 *   processLimit?: number, diskLimit?: number, networkAccess: boolean, pool: Pool}} Environment
 * @typedef {{id: string, name: string, status: string, scheduling?: string, linked: boolean, since?: string,
 *   driverVersion?: string, docker?: string, sandbox?: string, ociRuntime?: string, sandboxCause?: string, problem?: string,
 *   runtimeProblem?: string, idle: number, used: number, vacant: number, pendingSnapshots?: number}} ClusterNode
 * @typedef {{instance: string, host: string, address: string, version: string, started: string, leader: boolean,
 *   leaving: boolean, links: string[]}} Coordinator
 * @typedef {{version: string, instance: string, ready: boolean, nomad: {reachable: boolean, problem?: string},
 *   executionEnvironments: Environment[], nodes: ClusterNode[], linkProblem?: string,
 *   incomplete?: string, coordinators: Coordinator[], leader?: string, leadProblem?: string,
 *   caller?: {name: string, role: string}}} Status
 * @typedef {{stdout: string, stderr: string, stdoutTruncated?: boolean, stderrTruncated?: boolean, verdict: Verdict,
 *   usage?: {wallMs: number, peakMemoryBytes: number}}} Step
 */

// Not a cookie, which would also go to every other port of this host, a runner's exposed one included.
const tokenKey = "nereus.token";
const answerTimeoutMs = 10_000;
// The coordinator writes to a quiet feed every 20 s, so one that is silent for longer is broken.
const feedTimeoutMs = 30_000;

export const token = {
  get: () => sessionStorage.getItem(tokenKey),
  set: (/** @type {string} */ value) => sessionStorage.setItem(tokenKey, value),
  forget: () => sessionStorage.removeItem(tokenKey),
};

export class Unauthorized extends Error {
  message = "The token was refused.";
}

/**
 * @param {string} path
 * @param {RequestInit} request
 */
async function send(path, request = { signal: AbortSignal.timeout(answerTimeoutMs) }) {
  const secret = token.get() ?? "";
  if (/\p{Cc}/u.test(secret)) throw new Unauthorized(); // no header can carry it
  // A header has one character for each byte, and the coordinator compares UTF-8.
  const bytes = Array.from(new TextEncoder().encode(secret), (byte) => String.fromCharCode(byte)).join("");
  const headers = { Authorization: `Bearer ${bytes}`, "Content-Type": "application/json" };
  const response = await fetch(`api/v1/${path}`, { ...request, headers });
  if (response.status === 401) throw new Unauthorized();
  if (!response.ok) {
    const refusal = await response.json().catch(() => ({}));
    throw new Error(refusal.message ?? `${response.status} ${response.statusText}`);
  }
  return response;
}

/** @returns {Promise<Status>} */
export const status = async () => (await send("status")).json();

/**
 * @param {string} id
 * @returns {Promise<Lookup>}
 */
export const lookup = async (id) => (await send(`lookup/${encodeURIComponent(id)}`)).json();

/**
 * @param {number} executionEnvironmentId
 * @param {{command: string, stdin: string, timeLimit: number}} step
 * @param {number} outputLimit
 * @param {AbortSignal} signal
 * @returns {Promise<Step>}
 */
export async function run(executionEnvironmentId, step, outputLimit, signal) {
  const body = JSON.stringify({ executionEnvironmentId, steps: [step], outputLimit });
  return (await (await send("run", { method: "POST", body, signal })).json()).steps[0];
}

/**
 * Follows the verdicts after an event, in batches as they arrive. EventSource could not send the token.
 * @param {string} after
 * @returns {AsyncGenerator<Ending[]>}
 */
export async function* endings(after) {
  const connection = new AbortController();
  const awaitLife = () => setTimeout(() => connection.abort(new Error("the connection is silent")), feedTimeoutMs);
  let silence = awaitLife();
  try {
    const { body } = await send(`events?after=${encodeURIComponent(after)}`, { signal: connection.signal });
    if (!body) return;
    const reader = body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (let part = await reader.read(); !part.done; part = await reader.read()) {
      clearTimeout(silence);
      silence = awaitLife();
      const lines = (rest + part.value).split("\n");
      rest = lines.pop() ?? "";
      yield lines.filter((line) => line.startsWith("data:")).map((line) => JSON.parse(line.slice("data:".length)));
    }
  } finally {
    clearTimeout(silence);
    connection.abort();
  }
}
