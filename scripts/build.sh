#!/bin/sh
# Compiles src into build and bundles that into dist, installing the dependencies first on a fresh clone.
set -e
cd "$(dirname "$0")/.."
[ -x node_modules/.bin/esbuild ] || npm ci --include=dev --ignore-scripts
rm -rf build
node_modules/.bin/tsc
node scripts/bundle.js
