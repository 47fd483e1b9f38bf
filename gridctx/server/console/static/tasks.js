// Pacing the page's requests.

/** Wait, but no longer than until `signal` aborts. */
export function sleep(milliseconds, signal) {
  return new Promise((resolve) => {
    const timer = setTimeout(wake, signal.aborted ? 0 : milliseconds);
    signal.addEventListener("abort", wake);
    function wake() {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve();
    }
  });
}

/** Wrap `work` so that one run is under way at a time. All calls made during a run share one more run. */
export function coalesced(work) {
  let last = Promise.resolve();
  let isWaiting = false;
  function run() {
    isWaiting = false;
    return work();
  }
  return () => {
    if (!isWaiting) last = last.then(run, run);
    isWaiting = true;
  };
}
