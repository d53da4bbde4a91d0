// A log shows its end and follows new lines, until the reader scrolls up.

const logs = () => [...document.querySelectorAll(".log")];
const isAtEnd = (log) => log.scrollTop + log.clientHeight >= log.scrollHeight - 2;
const showEnd = (log) => (log.scrollTop = log.scrollHeight);

export function keepLogsInPlace(update) {
  const before = logs();
  const places = new Map(before.filter((log) => !isAtEnd(log)).map((log) => [log, log.scrollTop]));
  update();
  // When an attempt ends, its saved log takes the place of its pod's log.
  const replaced = [...places.keys()].find((log) => !log.isConnected);
  for (const log of logs()) {
    if (replaced && !before.includes(log)) log.scrollTop = places.get(replaced);
    else if (!places.has(log)) showEnd(log);
  }
}

logs().forEach(showEnd);
