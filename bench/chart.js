// Times the headline cases beside their peers, and draws the README's chart from that.
import { rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'

import { ROOT } from '../test/support/cli.js'
import { measure, ours, polars, python, report, script, wanted } from './measure.js'
import { eventAt, irregularAt, linesFile, PAYLOADS } from './payloads.js'
import { psql, SHAPES, table, using } from './postgres.js'

const CHART = join(ROOT, 'docs/reference/benchmark.svg')
const [WIDTH, LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT] = [720, 250, 400, 22]

async function ofJson(count, line, peersOf) {
  const input = linesFile(count, line)
  const results = await measure({
    ours: ours([input]),
    'DuckDB, types from a sample': script('duckdb.js', [input, 'sample']),
    'DuckDB, types from all rows': script('duckdb.js', [input, 'all']),
    ...peersOf?.(input),
  })
  rmSync(input)
  return results
}

const CASES = {
  '1M orders, 556 MB of JSON': () =>
    ofJson(
      1e6,
      n => eventAt(n, PAYLOADS.order),
      input => ({ pyarrow: python && script('from_json.py', [input]), Polars: script('polars.js', [polars(), input]) }),
    ),
  '1.5M irregular records, 523 MB of JSON': () => ofJson(1.5e6, irregularAt),
  'A PostgreSQL table of 3M rows and 10 columns': () =>
    using(table(SHAPES.mixed, 3e6), db =>
      measure({
        ours: ours(['postgres', 'snapshot'], db),
        'psql into pyarrow': python && script('from_psql.py', psql(db, 't')),
      }),
    ),
}

/** Bars on one scale, under a heading for each case. */
function svgOf(groups) {
  const most = Math.max(...groups.flatMap(([, results]) => Object.values(results).map(({ seconds }) => seconds)))
  let y = 0
  const marks = groups.flatMap(([title, results]) => [
    `<text x="12" y="${(y += ROW_HEIGHT * 1.5)}" font-weight="bold">${title}</text>`,
    ...Object.entries(results).map(([name, { seconds }]) => {
      const [width, isOurs] = [Math.round((seconds / most) * BAR_WIDTH), name === 'ours']
      y += ROW_HEIGHT
      return `<text x="24" y="${y}">${isOurs ? 'export-parquet' : name}</text>
<rect x="${LABEL_WIDTH}" y="${y - 13}" width="${width}" height="16" fill="${isOurs ? '#0969da' : '#afb8c1'}"/>
<text x="${LABEL_WIDTH + width + 6}" y="${y}">${seconds.toFixed(1)} s</text>`
    }),
  ])
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${WIDTH}" height="${y + ROW_HEIGHT}" font-family="sans-serif" font-size="14">
<rect width="100%" height="100%" fill="white"/>
${marks.join('\n')}
</svg>
`
}

export async function chart() {
  if (!wanted('chart')) return
  const groups = []
  for (const [title, run] of Object.entries(CASES)) {
    groups.push([title, await run()])
    report(`chart: ${title}`, groups.at(-1)[1])
  }
  writeFileSync(CHART, svgOf(groups))
}
