#!/bin/sh
# Compiles src into build and bundles that into dist, installing the dependencies first on a fresh clone.
set -e
cd "$(dirname "$0")/.."
[ -x node_modules/.bin/rollup ] || npm ci --include=dev --ignore-scripts
rm -rf build dist
node_modules/.bin/tsc
node_modules/.bin/rollup --config --silent --failAfterWarnings
