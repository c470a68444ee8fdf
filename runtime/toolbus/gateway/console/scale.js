// Maps a time to a position between 0 and 1 on the timeline. A wait for approval can be a million
// times longer than the rest of the run, so stretches in which nothing else happens are shortened.

const LONGEST_WAIT = 0.25

export const spansOf = (lane, now) =>
  lane.marks.map(({ phase, at }, n) => ({ phase, from: at, to: lane.marks[n + 1]?.at ?? lane.end ?? now }))

export function scaleOf (lanes, now) {
  const spans = lanes.flatMap(lane => spansOf(lane, now))
  const times = [...new Set(spans.flatMap(span => [span.from, span.to]))].sort((a, b) => a - b)
  const waits = spans.filter(span => span.phase === 'awaiting_approval')
  const gaps = times.slice(1).map((to, n) => ({
    seconds: to - times[n],
    isWait: waits.some(wait => wait.from <= times[n] && to <= wait.to)
  }))
  const working = gaps.reduce((sum, gap) => sum + (gap.isWait ? 0 : gap.seconds), 0)
  const longest = Math.max(working * LONGEST_WAIT, 0.001)
  const places = [0]
  for (const gap of gaps) places.push(places.at(-1) + (gap.isWait ? Math.min(gap.seconds, longest) : gap.seconds))
  const byTime = new Map(times.map((time, n) => [time, places[n] / (places.at(-1) || 1)]))
  return {
    place: time => byTime.get(time),
    seconds: times.at(-1) - times[0] || 0,
    isShortened: gaps.some(gap => gap.isWait && gap.seconds > longest)
  }
}
